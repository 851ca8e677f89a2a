#include "controller/results/trends/trends.h"

#include "base/clock.h"
#include "base/table.h"
#include "base/units.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/plots.h"
#include "controller/results/trends/finders.h"

#include <fnmatch.h>
#include <stdlib.h>

extern const char embedded_trends_js[];

enum {
    PLOTTED_MAX = 200, /* of each kind */
    CELL_MAX_BYTES = 60
};

static double broken_since(const json_t *trend)
{
    return event_number(json_object_get(trend, "first_failure"), "time");
}

static double flake_rate(const json_t *trend)
{
    /* So that 1 of 2 does not come before 40 of 100. */
    return event_number(trend, "failures") / (event_number(trend, "runs") + 10);
}

static double lost_time(const json_t *trend)
{
    return event_number(trend, "after_s") - event_number(trend, "before_s");
}

static double host_ratio(const json_t *trend)
{
    return event_number(trend, "ratio");
}

static const struct trend_kind {
    const char *name, *heading;
    double (*rank)(const json_t *trend); /* the highest comes first */
} kinds[] = {
    { "broken", "Broken", broken_since },
    { "flaky", "Flaky", flake_rate },
    { "slower", "Slower", lost_time },
    { "slow-host", "Slow hosts", host_ratio },
};

struct trend_findings {
    json_t *trends, *paces, *days; /* the last is an object: passes and failures by day */
    int64_t first_day, last_day;
    size_t test_count;
    uint64_t attempts, undated;
    bool has_several_models;
};

static bool is_wanted(const char *test, const struct strings *wanted)
{
    array_each(each, wanted)
        if (string_is(*each, test) || fnmatch(*each, test, 0) == 0)
            return true;
    return !wanted->count;
}

static void add_totals(struct trend_findings *findings, const struct course *course)
{
    findings->attempts += course->total.passes + course->total.failures;
    array_each(track, course)
        findings->undated += track->undated.passes + track->undated.failures;
    array_each(day, &course->days) {
        auto_free char *key = xformat("%d", day->day);
        json_t *sums = json_object_get(findings->days, key);
        if (!sums)
            json_object_set_new(findings->days, key, sums = json_pack("[ii]", 0, 0));
        json_t *passes = json_array_get(sums, 0), *failures = json_array_get(sums, 1);
        json_integer_set(passes, json_integer_value(passes) + day->passes);
        json_integer_set(failures, json_integer_value(failures) + day->failures);
        findings->first_day = SMALLER(findings->first_day, day->day);
    }
}

static void add_trend(struct trend_findings *findings, json_t *trend)
{
    if (trend)
        json_array_append_new(findings->trends, trend);
}

static void find_all(struct trend_findings *findings, const struct past_tests *past,
                     const struct strings *wanted)
{
    array_each(track, &past->tracks)
        findings->last_day = LARGER(findings->last_day, track->last_day);
    findings->first_day = findings->last_day;
    struct paces *paces = paces_new(findings->last_day);
    const struct past_track *previous = NULL;
    for (size_t at = 0; at < past->tracks.count;) {
        struct course course = course_at(past, at);
        at += course.count;
        if (is_wanted(course.items->test, wanted)) {
            findings->test_count += !previous || !string_is(previous->test, course.items->test);
            findings->has_several_models |=
                previous && !string_is(previous->model, course.items->model);
            previous = course.items;
            add_totals(findings, &course);
            json_t *broken = trend_broken(&course);
            add_trend(findings, broken ? broken : trend_flaky(&course));
            add_trend(findings, trend_slower(&course));
            paces_add(paces, &course);
        }
        course_clear(&course);
    }
    paces_finish(paces, findings->trends, findings->paces);
}

struct ranked {
    json_t *trend;
    double rank;
    size_t place;
};

struct ranking {
    struct ranked *items;
    size_t count, capacity;
};

static int compare_highest_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static struct ranking rank_kind(const json_t *trends, const struct trend_kind *kind)
{
    struct ranking ranking = { 0 };
    size_t place;
    json_t *trend;
    json_array_foreach(trends, place, trend)
        if (string_is(event_text(trend, "kind"), kind->name))
            array_push(&ranking, (struct ranked){ trend, kind->rank(trend), place });
    array_sort(&ranking, compare_highest_first);
    return ranking;
}

static char *name_of(const struct trend_findings *findings, const json_t *trend)
{
    auto_free char *title = event_title(trend);
    const char *model = findings->has_several_models ? event_text(trend, "model") : "";
    return xformat("%s%s%s%s", title, event_text(trend, "host"), *model ? " on " : "", model);
}

/* Each clause of a text gets a line of its own. */
static void add_rows(struct table *table, const char *name, const json_t *trend)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, event_text(trend, "text"));
    const char *cause = event_text(json_object_get(trend, "last_failure"), "reason");
    if (strlen(name) > CELL_MAX_BYTES) {
        auto_free char *alone = xformat("  %s", name);
        table_row(table, alone);
        name = "";
    }
    for (char *clause = text.data, *rest; clause; clause = rest, name = "") {
        rest = strstr(clause, "; ");
        if (rest) {
            *rest = 0;
            rest += 2;
        }
        auto_free char *first = xformat("  %s", name);
        table_row(table, first, clause);
    }
    auto_free char *now = xformat("now: %.*s", (int)strcspn(cause, "\n"), cause);
    if (*cause)
        table_row(table, "", now);
}

static void add_table(struct answer *answer, const struct trend_findings *findings,
                      const struct trend_kind *kind, const struct ranking *ranking, size_t most)
{
    if (!ranking->count)
        return;
    display_line(&answer->text, "%s: %zu", kind->heading, ranking->count);
    struct table table = { 0 };
    for (size_t i = 0; i < SMALLER(most, ranking->count); i++) {
        auto_free char *name = name_of(findings, ranking->items[i].trend);
        add_rows(&table, name, ranking->items[i].trend);
    }
    auto_buffer struct buffer text = { 0 };
    table_finish(&table, &text);
    display_text(&answer->text, text.data, text.size);
    if (most < ranking->count)
        display_line(&answer->text, "  And %zu more; -n N lists them.", ranking->count - most);
    buffer_add_text(&answer->text, "\n");
}

static char *sum_up(const struct trend_findings *findings, const struct trends_settings *settings)
{
    if (!findings->test_count)
        return xformat("The history knows of no %stest that ran in the last %s.",
                       settings->tests->count ? "such " : "",
                       units_show_time(settings->since_ms).text);
    auto_free char *first = date_of_day(findings->first_day),
                   *last = date_of_day(findings->last_day);
    auto_buffer struct buffer text = { 0 };
    buffer_format(&text, "%s of %s, ", units_show_count(findings->attempts, "attempt").text,
                  units_show_count(findings->test_count, "test").text);
    if (findings->first_day < findings->last_day)
        buffer_format(&text, "from %s to %s.", first, last);
    else
        buffer_format(&text, "%s %s.", findings->undated ? "up to" : "on", last);
    if (findings->undated)
        buffer_format(&text, " An older rrun entered %llu of them, with no date, commit or time.",
                      (unsigned long long)findings->undated);
    if (!json_array_size(findings->trends))
        buffer_add_text(&text, " Nothing is broken, flaky or slower.");
    return xstrdup(text.data);
}

/* Adds a kind's events to the answer, and the first of them to the page's data. */
static void add_events(struct answer *answer, const struct trend_findings *findings,
                       const struct trend_kind *kind, const struct ranking *ranking, json_t *page)
{
    json_t *plotted = json_array();
    array_each(ranked, ranking) {
        if (json_array_size(plotted) < PLOTTED_MAX) {
            json_t *copy = json_copy(ranked->trend);
            auto_free char *name = name_of(findings, copy);
            event_set_text(copy, "name", name);
            json_array_append_new(plotted, copy);
        }
        json_object_del(ranked->trend, "days");
        json_object_del(ranked->trend, "times");
        answer_add_event(answer, ranked->trend);
    }
    json_object_set_new(
        page, kind->name,
        json_pack("{sI so}", "count", (json_int_t)ranking->count, "first", plotted));
}

int trends_answer(struct answer *answer, struct history *history,
                  const struct trends_settings *settings, struct error *err)
{
    auto_past struct past_tests past = { 0 };
    uint64_t now_ms = clock_wall_ms(), from_ms = now_ms - SMALLER(settings->since_ms, now_ms);
    if (history_read_all(history, (int64_t)(from_ms / 1000 / DAY_S), &past, err) < 0)
        return -1;
    json_auto_t *trends = json_array();
    struct trend_findings findings = { trends, json_array(), json_object() };
    find_all(&findings, &past, settings->tests);

    auto_free char *summary = sum_up(&findings, settings);
    json_auto_t *page =
        json_pack("{so so sI sI}", "paces", findings.paces, "days", findings.days, "first_day",
                  (json_int_t)findings.first_day, "last_day", (json_int_t)findings.last_day);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct ranking ranking = rank_kind(trends, &kinds[i]);
        add_table(answer, &findings, &kinds[i], &ranking, settings->count);
        add_events(answer, &findings, &kinds[i], &ranking, page);
        free(ranking.items);
    }
    display_line(&answer->text, "%s", summary);
    plots_write(&answer->reports.html, summary, page, embedded_trends_js);
    return 0;
}
