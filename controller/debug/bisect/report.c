#include "controller/debug/bisect/report.h"

#include "base/table.h"
#include "base/text.h"
#include "base/units.h"
#include "controller/debug/statistics.h"
#include "controller/results/store/event.h"

#include <stdlib.h>

static unsigned failures_of(const struct bisect_version *version)
{
    unsigned failures = 0;
    for (enum run_end end = RUN_FAILED; end < RUN_END_COUNT; end++)
        failures += version->ends[end].count;
    return failures;
}

/* The failure that is sought, else any other, else the reason why it could not run. */
static const struct bisect_ends *worst_ends(const struct bisection *found, size_t version)
{
    const struct bisect_ends *ends = found->versions[version].ends;
    if (ends[found->sought].count)
        return &ends[found->sought];
    for (enum run_end end = RUN_FAILED; end < RUN_END_COUNT; end++)
        if (ends[end].count)
            return &ends[end];
    return &ends[RUN_UNABLE];
}

static void add_table(const struct bisection *found, const struct strings *names,
                      struct buffer *out)
{
    struct table table = { 0 };
    table_row(&table, "VERSION", "RUNS", "PASSED", "FAILED", "HOW");
    for (size_t i = 0; i < names->count; i++) {
        const struct bisect_version *version = &found->versions[i];
        const struct bisect_ends *worst = worst_ends(found, i);
        const char *how = worst->how ? worst->how : "";
        bool is_unable = worst->count && worst == &version->ends[RUN_UNABLE];
        auto_free char *runs = xformat("%u", version->runs),
                       *passed = xformat("%u", version->ends[RUN_PASSED].count),
                       *failed = xformat("%u", failures_of(version)),
                       *line = xformat("%s%.*s", is_unable ? "cannot run: " : "",
                                       (int)strcspn(how, "\n"), how);
        if (version->runs)
            table_row(&table, names->items[i], runs, passed, failed, *line ? line : NULL);
    }
    table_finish(&table, out);
}

/* Adds one line, in which names and reasons cannot steer a terminal. */
PRINTF(2, 3) static void add_line(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *line = xvformat(format, args);
    va_end(args);
    text_escape_string(out, line);
    buffer_add_text(out, "\n");
}

/* Rounded down, so that it never reads 100%. */
static double percent_sure(const struct bisection *found)
{
    return SMALLER((int)(found->answer.certainty * 1000), 999) / 10.0;
}

static void add_next_steps(const struct bisection *found, struct buffer *out)
{
    struct example failed = worst_ends(found, found->answer.bad)->example;
    if (failed.repro)
        buffer_format(out, "to see it fail:\n  %s\n", failed.repro);
    examples_add_diff("to compare the two",
                      found->versions[found->answer.good].ends[RUN_PASSED].example, failed, out);
}

static void add_boundary(const struct bisection *found, char *const *names, struct buffer *out)
{
    const struct search_answer *answer = &found->answer;
    const struct bisect_version *good = &found->versions[answer->good],
                                *bad = &found->versions[answer->bad];
    add_line(out, "last good: %s (passed %u of %s)", names[answer->good],
             good->ends[RUN_PASSED].count, units_show_count(good->runs, "run").text);
    if (answer->finding == SEARCH_FOUND)
        add_line(out, "first bad: %s (failed %u of %s)", names[answer->bad], failures_of(bad),
                 units_show_count(bad->runs, "run").text);
    else
        add_line(out,
                 "the first bad one is among the %zu from %s to %s; only the last of them runs",
                 answer->bad - answer->good, names[answer->good + 1], names[answer->bad]);
    if (answer->bad != answer->alike)
        add_line(out, "%s fails in another way than the newest; the first that fails alike is %s",
                 names[answer->bad], names[answer->alike]);
    add_line(out, "%.1f%% sure, after %s", percent_sure(found),
             units_show_count(found->runs, "run").text);
    add_next_steps(found, out);
}

static void add_never_fails(const struct bisection *found, char *const *names, size_t count,
                            struct buffer *out)
{
    size_t newest = found->answer.newest;
    unsigned passes = found->versions[newest].ends[RUN_PASSED].count;
    add_line(out, "no answer: the newest%s, %s, never failed in %s",
             newest + 1 < count ? " that runs" : "", names[newest],
             units_show_count(passes, "run").text);
    if (failures_of(&found->versions[0]))
        add_line(out, "the first one given, %s, did fail; give the versions oldest first",
                 names[0]);
    else if (!found->was_cut)
        add_line(out, "it may still fail in up to %.2g%% of runs; a larger -n looks for that",
                 SMALLER(tally_interval((struct tally){ passes }).high * 100, 99));
}

static void add_unsure(const struct bisection *found, char *const *names, struct buffer *out)
{
    const struct search_answer *answer = &found->answer;
    add_line(out, "no answer: %s fails, but the runs do not show that it is the first",
             names[answer->bad]);
    if (!found->was_cut && answer->good != SEARCH_NONE)
        add_line(out, "it is only %.1f%% sure that %s is good; a larger -n allows more runs",
                 percent_sure(found), names[answer->good]);
}

void bisection_render(const struct bisection *found, const struct strings *names,
                      struct buffer *out)
{
    const struct search_answer *answer = &found->answer;
    if (found->runs)
        add_table(found, names, out);
    auto_free char *left_out = strings_join(&found->places_left_out, ", ");
    if (*left_out)
        add_line(out, "the failure did not show on %s, so passes there were not counted", left_out);
    switch (answer->finding) {
    case SEARCH_FOUND:
    case SEARCH_RANGE:
        add_boundary(found, names->items, out);
        break;
    case SEARCH_OLDEST_FAILS:
        add_line(out, "no answer: the oldest%s, %s, fails too", answer->bad ? " that runs" : "",
                 names->items[answer->bad]);
        add_line(out, "start from an older one, or compare the rates with 'rrun hunt'");
        break;
    case SEARCH_NEVER_FAILS:
        add_never_fails(found, names->items, names->count, out);
        break;
    case SEARCH_NOTHING_RUNS:
        add_line(out, "no answer: it ran with none of them");
        break;
    case SEARCH_UNSURE:
        add_unsure(found, names->items, out);
        break;
    }
}

static json_t *describe_versions(const struct bisection *found, const struct strings *names)
{
    json_t *list = json_array();
    for (size_t i = 0; i < names->count; i++) {
        const struct bisect_version *version = &found->versions[i];
        json_array_append_new(list, json_pack("{so sI sI sI}", "name", event_value(names->items[i]),
                                              "runs", (json_int_t)version->runs, "passes",
                                              (json_int_t)version->ends[RUN_PASSED].count,
                                              "failures", (json_int_t)failures_of(version)));
    }
    return list;
}

json_t *bisection_fields(const struct bisection *found, const struct strings *names)
{
    static const char *const findings[] = {
        [SEARCH_UNSURE] = "unsure",
        [SEARCH_FOUND] = "found",
        [SEARCH_RANGE] = "range",
        [SEARCH_OLDEST_FAILS] = "oldest-fails",
        [SEARCH_NEVER_FAILS] = "never-fails",
        [SEARCH_NOTHING_RUNS] = "nothing-runs",
    };
    const struct search_answer *answer = &found->answer;
    bool is_found = answer->finding == SEARCH_FOUND;
    bool has_good = is_found || answer->finding == SEARCH_RANGE;
    json_t *candidates = json_array();
    for (size_t i = answer->good + 1; has_good && i <= answer->bad; i++)
        json_array_append_new(candidates, event_value(names->items[i]));
    return json_pack("{ss so so so so sI so}", "finding", findings[answer->finding], "last_good",
                     event_string(has_good ? names->items[answer->good] : NULL), "first_bad",
                     event_string(is_found ? names->items[answer->bad] : NULL), "candidates",
                     candidates, "certainty", has_good ? json_real(answer->certainty) : json_null(),
                     "runs", (json_int_t)found->runs, "versions", describe_versions(found, names));
}
