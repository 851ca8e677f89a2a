#include "controller/results/trends/course.h"

#include "controller/results/formats/display.h"
#include "controller/results/formats/overview.h"

#include <stdlib.h>

static void add_day(struct past_day *sum, const struct past_day *day)
{
    sum->first_run = SMALLER(sum->first_run, day->first_run);
    sum->passes += day->passes;
    sum->failures += day->failures;
    sum->flakes += day->flakes;
    sum->recoveries += day->recoveries;
    sum->retried += day->retried;
    sum->passes_ms += day->passes_ms;
}

static int compare_days(const void *left, const void *right)
{
    const struct past_day *a = left, *b = right;
    return (a->day > b->day) - (a->day < b->day);
}

static bool are_of_one_course(const struct past_track *a, const struct past_track *b)
{
    return string_is(a->test, b->test) && string_is(a->vary, b->vary) &&
           string_is(a->model, b->model);
}

struct course course_at(const struct past_tests *past, size_t first_track)
{
    struct course course = { past, &past->tracks.items[first_track] };
    while (first_track + course.count < past->tracks.count &&
           are_of_one_course(course.items, &course.items[course.count]))
        course.count++;
    array_each(track, &course) {
        array_each(day, &track->days)
            array_push(&course.days, *day);
        add_day(&course.total, &track->undated);
        course.last_day = LARGER(course.last_day, track->last_day);
    }
    array_sort(&course.days, compare_days);
    size_t count = 0;
    array_each(day, &course.days) {
        add_day(&course.total, day);
        if (count && course.days.items[count - 1].day == day->day)
            add_day(&course.days.items[count - 1], day);
        else
            course.days.items[count++] = *day;
    }
    course.days.count = count;
    return course;
}

void course_clear(struct course *course)
{
    free(course->days.items);
}

json_t *course_event(const struct course *course, const char *kind)
{
    json_t *event = event_create("trend"), *vary = json_loads(course->items->vary, 0, NULL),
           *days = json_array();
    event_set_text(event, "kind", kind);
    event_set_text(event, "test", course->items->test);
    json_object_set_new(event, "vary", vary ? vary : json_object());
    event_set_text(event, "model", course->items->model);
    array_each(day, &course->days)
        json_array_append_new(
            days, json_pack("[iIII]", day->day, (json_int_t)day->passes, (json_int_t)day->failures,
                            (json_int_t)(day->passes_ms / (float)LARGER(day->passes, 1))));
    json_object_set_new(event, "days", days);
    return event;
}

static int compare_numbers(const void *left, const void *right)
{
    const double *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

double median_of(const double *values, size_t count)
{
    auto_free double *sorted =
        memcpy(xalloc(count * sizeof *values), values, count * sizeof *values);
    qsort(sorted, count, sizeof *sorted, compare_numbers);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

char *date_of_day(int64_t day)
{
    return xformat("%.10s", timestamp_of((double)day * DAY_S).text);
}

void run_describe(const struct past_run *run, struct buffer *out)
{
    if (*run->commit)
        buffer_format(out, "at %.*s (run %s)", display_commit_size(run->commit), run->commit,
                      run->name);
    else
        buffer_format(out, "in run %s", run->name);
}
