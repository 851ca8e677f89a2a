#include "controller/results/formats/overview.h"

#include "base/units.h"
#include "controller/call.h"

#include <stdlib.h>
#include <time.h>
#include <uthash.h>

enum {
    NOTICES_MAX = 200
};
#define TIME_MAX_S 1e11

struct crash_index {
    struct crash_group group;
    UT_hash_handle hh;
};

struct crash_group *overview_crash_of(const struct overview *overview, const json_t *result)
{
    struct crash_index *found;
    HASH_FIND_STR(overview->crash_index, record_text(result, "crash"), found);
    return found ? &found->group : NULL;
}

static void add_crash(struct overview *overview, const json_t *result)
{
    struct crash_group *group = overview_crash_of(overview, result);
    if (!group) {
        struct crash_index *entry = xalloc(sizeof *entry);
        group = &entry->group;
        group->signature = xstrdup(record_text(result, "crash"));
        HASH_ADD_KEYPTR(hh, overview->crash_index, group->signature, strlen(group->signature),
                        entry);
        array_push(&overview->crashes, group);
    }
    auto_free char *title = record_title(result), *place = record_place(result);
    if (group->count++ < CRASH_GROUP_NAMED)
        strings_add(&group->first_tests, title);
    if (group->first_places.count <= CRASH_GROUP_NAMED)
        strings_add_new(&group->first_places, place);
}

static void add_time(struct overview *overview, double time)
{
    if (time <= 0 || time > TIME_MAX_S)
        return;
    overview->started = overview->started > 0 ? SMALLER(overview->started, time) : time;
    overview->ended = LARGER(overview->ended, time);
}

static void add_record(void *context, const json_t *record)
{
    struct overview *overview = context;
    add_time(overview, record_number(record, "time"));
    if (record_is(record, "result")) {
        overview->counts[record_status(record)]++;
        overview->failures += record_fails(record);
        if (status_is_failure(record_status(record)) && *record_text(record, "crash"))
            add_crash(overview, record);
    } else if (record_is(record, "start")) {
        overview->open_calls++;
        /* Calls that share a run may each have their own title. */
        const char *title = record_text(record, "title");
        title = !overview->title || string_is(overview->title, title) ? title : overview->run->id;
        free(overview->title);
        overview->title = xstrdup(title);
    } else if (record_is(record, "end") && overview->open_calls) {
        overview->open_calls--;
    } else if (record_is(record, "notice") && overview->notices.count < NOTICES_MAX) {
        strings_add_new(&overview->notices, record_text(record, "text"));
    }
}

static int compare_largest_first(const void *left, const void *right)
{
    const struct crash_group *a = *(struct crash_group *const *)left,
                             *b = *(struct crash_group *const *)right;
    return a->count == b->count ? strcmp(a->signature, b->signature) : a->count < b->count ? 1 : -1;
}

int overview_read(struct overview *overview, const struct run *run, struct error *err)
{
    *overview = (struct overview){ .run = run };
    if (run_read(run, &overview->counts[STATUS_PASS], add_record, overview, err) < 0)
        return -1;
    if (!overview->title) {
        overview->title = xstrdup(run->id);
        overview->open_calls = 1;
    }
    for (size_t i = 0; i < STATUS_COUNT; i++)
        overview->total += overview->counts[i];
    if (overview->open_calls)
        strings_add(&overview->notices,
                    "this run has not ended, or was not stored to its end: results may be missing");
    array_sort(&overview->crashes, compare_largest_first);
    return 0;
}

void overview_clear(struct overview *overview)
{
    HASH_CLEAR(hh, overview->crash_index);
    array_each(group, &overview->crashes) {
        free((*group)->signature);
        strings_clear(&(*group)->first_tests);
        strings_clear(&(*group)->first_places);
        free(*group); /* the first member of its index entry */
    }
    free(overview->crashes.items);
    free(overview->title);
    strings_clear(&overview->notices);
    *overview = (struct overview){ 0 };
}

int overview_exit_code(const struct overview *overview)
{
    if (overview->counts[STATUS_LOST] || overview->open_calls || !overview->total)
        return EXIT_OWN_FAILURE;
    return overview->failures > 0;
}

bool overview_ran_nothing(const struct overview *overview)
{
    return overview->counts[STATUS_SKIP] == overview->total;
}

const char *overview_word(const struct overview *overview)
{
    int code = overview_exit_code(overview);
    if (code)
        return code == 1 ? "FAILED" : "INCOMPLETE";
    return overview_ran_nothing(overview) ? "NOTHING RAN" : "PASSED";
}

char *overview_counts(const struct overview *overview)
{
    auto_strings struct strings parts = { 0 };
    for (enum status status = 0; status < STATUS_COUNT; status++)
        if (overview->counts[status])
            strings_format(&parts, "%zu %s", overview->counts[status], status_name(status));
    return parts.count ? strings_join(&parts, ", ") : xstrdup("no results");
}

char *overview_verdict(const struct overview *overview)
{
    auto_free char *counts = overview_counts(overview);
    uint64_t ms = (uint64_t)((overview->ended - overview->started) * 1e3);
    return xformat("%s: %zu test%s in %s: %s", overview_word(overview), overview->total,
                   overview->total == 1 ? "" : "s", units_show_time(ms).text, counts);
}

struct result_filter {
    record_visitor *visit;
    void *context;
};

static void pass_on_results(void *context, const json_t *record)
{
    const struct result_filter *filter = context;
    if (record_is(record, "result"))
        filter->visit(filter->context, record);
}

void overview_each(const struct overview *overview, bool with_passes, record_visitor *visit,
                   void *context)
{
    struct result_filter filter = { visit, context };
    struct error err;
    size_t passes = 0;
    /* It was read a moment ago, so this fails only if the run is being removed. */
    if (run_read(overview->run, with_passes ? NULL : &passes, pass_on_results, &filter, &err) < 0)
        say("%s", err.text);
}

struct timestamp timestamp_of(double seconds)
{
    struct timestamp stamp;
    struct tm parts;
    time_t whole = seconds > 0 && seconds < TIME_MAX_S ? (time_t)seconds : 0;
    (void)strftime(stamp.text, sizeof stamp.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&whole, &parts));
    return stamp;
}
