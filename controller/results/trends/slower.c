/* Finds a lasting step up in the time that a test's passes take. */
#include "controller/results/trends/finders.h"

#include "base/units.h"

#include <stdlib.h>

#define RATIO_MIN 1.3
#define SPREAD_MIN 0.03 /* a few times can agree by chance */
enum {
    GAIN_MIN_MS = 50,
    POINTS_BEFORE_MIN = 3,
    POINTS_AFTER_MIN = 2,
    /* How far the step must stand out from the noise, in standard errors. A suite has thousands of
     * tests, and each is tried at every point, so the usual two or three would be far too few. */
    ERRORS_MIN = 7
};

struct slowdown {
    size_t at; /* the first slow point; 0 if there is no step */
    double before_ms, after_ms;
};

/* The split with the least squared error, once lone outliers are smoothed away. */
static size_t find_split(const double *ms, size_t count)
{
    auto_free double *sums = xalloc((count + 1) * sizeof *sums);
    for (size_t i = 0; i < count; i++) {
        const double *three = ms + SMALLER(i - (i > 0), count - 3);
        double low = SMALLER(three[0], three[1]), high = LARGER(three[0], three[1]);
        sums[i + 1] = sums[i] + LARGER(low, SMALLER(high, three[2]));
    }
    size_t best = 0;
    double best_score = 0;
    for (size_t at = POINTS_BEFORE_MIN; at + POINTS_AFTER_MIN <= count; at++) {
        double before = (double)at, after = (double)(count - at),
               gain = (sums[count] - sums[at]) / after - sums[at] / before,
               score = gain > 0 ? gain * gain * before * after : 0;
        best = score > best_score ? at : best;
        best_score = LARGER(score, best_score);
    }
    return best;
}

/* The distance of two times, as a part of their mean. It is near their ratio's logarithm. */
static double distance_of(double a, double b)
{
    return 2 * (a > b ? a - b : b - a) / LARGER(a + b, 1);
}

static struct slowdown find_step(const struct numbers *times)
{
    const double *ms = times->items;
    size_t count = times->count,
           at = count < POINTS_BEFORE_MIN + POINTS_AFTER_MIN ? 0 : find_split(ms, count);
    if (!at)
        return (struct slowdown){ 0 };
    struct slowdown step = { at, median_of(ms, at), median_of(ms + at, count - at) };
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += distance_of(ms[i], i < at ? step.before_ms : step.after_ms);
    /* For normal noise, the standard deviation is 1.25 times the mean distance. */
    double spread = LARGER(1.25 * sum / (double)(count - 2), SPREAD_MIN),
           errors = distance_of(step.before_ms, step.after_ms) / spread,
           middle = (step.before_ms + step.after_ms) / 2;
    bool stands_out =
        errors * errors * (double)(at * (count - at)) / (double)count >= ERRORS_MIN * ERRORS_MIN;
    /* Two slow points may be a busy afternoon, unless they are very slow. */
    double ratio_min = count - at > POINTS_AFTER_MIN ? RATIO_MIN : 2;
    bool lasts = ms[count - 1] > middle && ms[count - 2] > middle;
    return stands_out && lasts && step.after_ms >= ratio_min * step.before_ms &&
                   step.after_ms >= step.before_ms + GAIN_MIN_MS
               ? step
               : (struct slowdown){ 0 };
}

struct time_series {
    struct numbers ms;
    ARRAY(uint32_t) runs; /* of each point; a day's first */
};

static int compare_runs(const void *left, const void *right)
{
    const struct past_time *a = left, *b = right;
    return (a->run > b->run) - (a->run < b->run);
}

/* The mean time in each run of the days that were asked for. */
static struct time_series series_by_run(const struct course *course)
{
    uint32_t first_run = course->days.count ? course->days.items->first_run : 0;
    /* Before a host's oldest kept time, the others would stand alone for the runs that they share.
     */
    array_each(track, course)
        if (track->time_count == TIMES_KEPT && track->last_day == course->last_day)
            first_run = LARGER(first_run, track->times->run);
    ARRAY(struct past_time) all = { 0 };
    array_each(track, course)
        for (size_t i = 0; i < track->time_count; i++)
            if (track->times[i].run >= first_run)
                array_push(&all, track->times[i]);
    array_sort(&all, compare_runs);
    struct time_series series = { 0 };
    for (size_t i = 0, end; i < all.count; i = end) {
        double sum = 0;
        for (end = i; end < all.count && all.items[end].run == all.items[i].run; end++)
            sum += all.items[end].ms;
        array_push(&series.ms, sum / (double)(end - i));
        array_push(&series.runs, all.items[i].run);
    }
    free(all.items);
    return series;
}

static struct time_series series_by_day(const struct course *course)
{
    struct time_series series = { 0 };
    array_each(day, &course->days) {
        if (day->passes) {
            array_push(&series.ms, (double)day->passes_ms / day->passes);
            array_push(&series.runs, day->first_run);
        }
    }
    return series;
}

static json_t *step_event(const struct course *course, struct slowdown step,
                          const struct past_run *run, bool is_exact)
{
    double ratio = step.after_ms / LARGER(step.before_ms, 1);
    auto_buffer struct buffer text = { 0 };
    auto_free char *date = date_of_day(run->day);
    buffer_format(&text, "takes %s in place of %s (%.1f times); since %s%s ",
                  units_show_time((uint64_t)step.after_ms).text,
                  units_show_time((uint64_t)step.before_ms).text, ratio, is_exact ? "" : "about ",
                  date);
    run_describe(run, &text);

    json_t *event = course_event(course, "slower");
    event_set_text(event, "text", text.data);
    event_set_seconds(event, "before_s", (uint64_t)step.before_ms);
    event_set_seconds(event, "after_s", (uint64_t)step.after_ms);
    json_object_set_new(event, "ratio", json_real(ratio));
    event_set_text(event, "date", date);
    event_set_text(event, "run", run->name);
    event_set_text(event, "commit", run->commit);
    json_object_set_new(event, "exact", json_boolean(is_exact));
    return event;
}

static json_t *look_at(const struct course *course, struct time_series series, bool is_exact,
                       const char *plot)
{
    struct slowdown step = find_step(&series.ms);
    const struct past_run *run =
        step.at ? past_find_run(course->past, series.runs.items[step.at]) : NULL;
    json_t *event = run ? step_event(course, step, run, is_exact) : NULL;
    if (event && plot) {
        json_t *times = json_array();
        array_each(ms, &series.ms)
            json_array_append_new(times, json_integer((json_int_t)*ms));
        json_object_set_new(event, plot, times);
    }
    free(series.ms.items);
    free(series.runs.items);
    return event;
}

json_t *trend_slower(const struct course *course)
{
    json_t *event = look_at(course, series_by_run(course), true, "times");
    return event ? event : look_at(course, series_by_day(course), false, NULL);
}
