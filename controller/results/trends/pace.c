/* A host's pace is the time that a test takes there, over what it takes on the other hosts with the
 * same model of device: the median of that over all tests. */
#include "controller/results/trends/finders.h"

#include "base/units.h"

#include <stdlib.h>

#define RATIO_MIN 1.25
#define SLOWER_PART_MIN 0.75
enum {
    JUDGED_DAYS = 7,
    PLOTTED_DAYS = 92,
    TEST_MIN_MS = 20, /* a shorter one measures little but its start */
    PASSES_MIN = 5    /* on the host, and as many on the others */
};

struct pace {
    const char *host, *model;
    struct numbers ratios;               /* one for each test, over the judged days */
    struct numbers by_age[PLOTTED_DAYS]; /* the same for each day, the last first */
    uint64_t passes, other_passes;
    struct strings others;
};

struct paces {
    int64_t last_day;
    ARRAY(struct pace) list;
};

struct paces *paces_new(int64_t last_day)
{
    struct paces *paces = xalloc(sizeof *paces);
    paces->last_day = last_day;
    return paces;
}

static struct pace *pace_of(struct paces *paces, const struct past_track *track)
{
    array_each(pace, &paces->list)
        if (string_is(pace->host, track->host) && string_is(pace->model, track->model))
            return pace;
    array_push(&paces->list, (struct pace){ track->host, track->model });
    return &paces->list.items[paces->list.count - 1];
}

struct host_time {
    const struct past_track *track;
    double ms;
    uint64_t passes;
};

struct host_times {
    struct host_time *items;
    size_t count, capacity;
};

/* The mean time on each host that passed the test in those days. */
static void find_times(const struct course *course, int64_t first_day, int64_t last_day,
                       struct host_times *times)
{
    times->count = 0;
    array_each(track, course) {
        struct host_time time = { track };
        array_each(day, &track->days) {
            if (day->day >= first_day && day->day <= last_day) {
                time.ms += day->passes_ms;
                time.passes += day->passes;
            }
        }
        time.ms /= (double)LARGER(time.passes, 1);
        if (time.passes)
            array_push(times, time);
    }
}

/* Gives 0 if there is nothing to compare with. */
static double ratio_of(const struct host_times *times, const struct host_time *own)
{
    struct numbers others = { 0 };
    array_each(time, times)
        if (time != own)
            array_push(&others, time->ms);
    double usual_ms = others.count ? median_of(others.items, others.count) : 0;
    free(others.items);
    return usual_ms > 0 && LARGER(usual_ms, own->ms) >= TEST_MIN_MS ? own->ms / usual_ms : 0;
}

static void judge(struct paces *paces, const struct host_times *times)
{
    array_each(own, times) {
        double ratio = ratio_of(times, own);
        if (ratio <= 0)
            continue;
        struct pace *pace = pace_of(paces, own->track);
        array_push(&pace->ratios, ratio);
        pace->passes += own->passes;
        array_each(other, times) {
            if (other != own) {
                pace->other_passes += other->passes;
                strings_add_new(&pace->others, other->track->host);
            }
        }
    }
}

/* All hosts are held against one time here, the lower median, so that the sound ones do not seem to
 * speed up when another slows down. */
static void add_to_plots(struct paces *paces, const struct host_times *times, int64_t age)
{
    if (times->count < 2)
        return;
    struct numbers all = { 0 };
    array_each(time, times)
        array_push(&all, time->ms);
    if (all.count % 2 == 0)
        array_push(&all, 0);
    double usual_ms = median_of(all.items, all.count);
    free(all.items);
    if (usual_ms < TEST_MIN_MS)
        return;
    array_each(time, times) {
        struct pace *pace = pace_of(paces, time->track);
        array_push(&pace->by_age[age], time->ms / usual_ms);
    }
}

void paces_add(struct paces *paces, const struct course *course)
{
    if (course->count < 2)
        return;
    struct host_times times = { 0 };
    find_times(course, paces->last_day - JUDGED_DAYS + 1, paces->last_day, &times);
    judge(paces, &times);
    array_each(day, &course->days) {
        int64_t age = paces->last_day - day->day;
        if (age < 0 || age >= PLOTTED_DAYS)
            continue;
        /* A sharded test may run on only one host a day, so the day before counts too. */
        find_times(course, day->day - 1, day->day, &times);
        add_to_plots(paces, &times, age);
    }
    free(times.items);
}

static json_t *slow_host_event(struct pace *pace)
{
    size_t count = pace->ratios.count, slower = 0;
    if (pace->passes < PASSES_MIN || pace->other_passes < PASSES_MIN)
        return NULL;
    array_each(ratio, &pace->ratios)
        slower += *ratio > 1;
    double ratio = median_of(pace->ratios.items, count);
    if (ratio < RATIO_MIN || (double)slower < SLOWER_PART_MIN * (double)count)
        return NULL;
    strings_sort(&pace->others);
    auto_free char *others = pace->others.count > 3 ? xformat("%zu other hosts", pace->others.count)
                                                    : strings_join(&pace->others, ", "),
                   *text = xformat("tests take %.1f times as long as on %s; %zu of %s %s slower",
                                   ratio, others, slower, units_show_count(count, "test").text,
                                   slower == 1 ? "is" : "are");
    json_t *event = event_create("trend");
    event_set_text(event, "kind", "slow-host");
    event_set_text(event, "host", pace->host);
    event_set_text(event, "model", pace->model);
    event_set_text(event, "text", text);
    json_object_set_new(event, "ratio", json_real(ratio));
    json_object_set_new(event, "tests", json_integer((json_int_t)count));
    json_object_set_new(event, "slower_tests", json_integer((json_int_t)slower));
    json_object_set_new(event, "others", event_strings(&pace->others));
    return event;
}

static json_t *plot_of(const struct paces *paces, const struct pace *pace)
{
    json_t *days = json_array();
    for (int64_t age = PLOTTED_DAYS; age--;) {
        const struct numbers *ratios = &pace->by_age[age];
        if (ratios->count)
            json_array_append_new(days, json_pack("[If]", (json_int_t)(paces->last_day - age),
                                                  median_of(ratios->items, ratios->count)));
    }
    return json_pack("{so so so}", "host", event_value(pace->host), "model",
                     event_value(pace->model), "days", days);
}

void paces_finish(struct paces *paces, json_t *trends, json_t *plots)
{
    array_each(pace, &paces->list) {
        json_t *event = slow_host_event(pace);
        if (event)
            json_array_append_new(trends, event);
        json_array_append_new(plots, plot_of(paces, pace));
        free(pace->ratios.items);
        for (size_t age = 0; age < PLOTTED_DAYS; age++)
            free(pace->by_age[age].items);
        strings_clear(&pace->others);
    }
    free(paces->list.items);
    free(paces);
}
