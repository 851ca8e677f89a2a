#include "controller/results/formats/overview.h"

#include "base/log.h"
#include "base/units.h"
#include "controller/model/exit_codes.h"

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
    HASH_FIND_STR(overview->crash_index, event_text(result, "crash"), found);
    return found ? &found->group : NULL;
}

static void add_crash(struct overview *overview, const json_t *result)
{
    struct crash_group *group = overview_crash_of(overview, result);
    if (!group) {
        struct crash_index *entry = xalloc(sizeof *entry);
        group = &entry->group;
        group->signature = xstrdup(event_text(result, "crash"));
        HASH_ADD_KEYPTR(hh, overview->crash_index, group->signature, strlen(group->signature),
                        entry);
        array_push(&overview->crashes, group);
    }
    auto_free char *title = event_title(result), *place = event_place(result);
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

/* What the calls said of themselves, to hold against what was read. */
struct claims {
    struct overview *overview;
    size_t starts, ends;
    double counts[STATUS_COUNT];
};

static void add_event(void *context, const json_t *event)
{
    struct claims *claims = context;
    struct overview *overview = claims->overview;
    add_time(overview, event_number(event, "time"));
    if (event_is(event, "result")) {
        overview->counts[event_status(event)]++;
        overview->failures += event_fails(event);
        if (status_is_failure(event_status(event)) && *event_text(event, "crash"))
            add_crash(overview, event);
    } else if (event_is(event, "start")) {
        claims->starts++;
        /* Calls that share a run may each have their own title. */
        const char *title = event_text(event, "title");
        title = !overview->title || string_is(overview->title, title) ? title : overview->run->id;
        free(overview->title);
        overview->title = xstrdup(title);
        if (!overview->commit && *event_text(event, "commit"))
            overview->commit = xstrdup(event_text(event, "commit"));
    } else if (event_is(event, "end")) {
        claims->ends++;
        for (enum status status = 0; status < STATUS_COUNT; status++)
            claims->counts[status] +=
                event_number(json_object_get(event, "counts"), status_name(status));
    } else if (event_is(event, "why")) {
        explanations_add(&overview->explanations, event);
    } else if (event_is(event, "notice") && overview->notices.count < NOTICES_MAX) {
        strings_add_new(&overview->notices, event_text(event, "text"));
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
    struct claims claims = { overview };
    if (run_read(run, &overview->counts[STATUS_PASS], add_event, &claims, err) < 0)
        return -1;
    /* A full disk can leave a call's journal empty, and damage can take any line. */
    overview->lacks_results =
        !overview->title || claims.ends < LARGER(claims.starts, run->journals.count);
    for (size_t i = 0; i < STATUS_COUNT; i++) {
        overview->total += overview->counts[i];
        overview->lacks_results |= (double)overview->counts[i] < claims.counts[i];
    }
    if (!overview->title)
        overview->title = xstrdup(run->id);
    if (overview->lacks_results)
        strings_add(&overview->notices,
                    "this run has not ended, or is not stored whole: results may be missing");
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
    free(overview->commit);
    free(overview->title);
    strings_clear(&overview->notices);
    explanations_clear(&overview->explanations);
    *overview = (struct overview){ 0 };
}

int overview_exit_code(const struct overview *overview)
{
    if (overview->counts[STATUS_LOST] || overview->lacks_results || !overview->total)
        return EXIT_OWN_FAILURE;
    return overview->failures > 0;
}

bool overview_ran_nothing(const struct overview *overview)
{
    return overview->counts[STATUS_SKIP] == overview->total;
}

struct verdict_words {
    const char *word, *name;
};

static struct verdict_words words_of(const struct overview *overview)
{
    int code = overview_exit_code(overview);
    if (code == 1)
        return (struct verdict_words){ "FAILED", "failed" };
    if (code)
        return (struct verdict_words){ "INCOMPLETE", "incomplete" };
    if (overview_ran_nothing(overview))
        return (struct verdict_words){ "NOTHING RAN", "nothing-ran" };
    return (struct verdict_words){ "PASSED", "passed" };
}

const char *overview_word(const struct overview *overview)
{
    return words_of(overview).word;
}

const char *overview_name(const struct overview *overview)
{
    return words_of(overview).name;
}

uint64_t overview_duration_ms(const struct overview *overview)
{
    return (uint64_t)((overview->ended - overview->started) * 1e3 + 0.5);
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
    return xformat("%s: %s in %s: %s", overview_word(overview),
                   units_show_count(overview->total, "test").text,
                   units_show_time(overview_duration_ms(overview)).text, counts);
}

struct result_filter {
    event_visitor *visit;
    void *context;
};

static void pass_on_results(void *context, const json_t *event)
{
    const struct result_filter *filter = context;
    if (event_is(event, "result"))
        filter->visit(filter->context, event);
}

void overview_each(const struct overview *overview, bool with_passes, event_visitor *visit,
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
