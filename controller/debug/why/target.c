#include "controller/debug/why/target.h"

#include "base/words.h"

#include <fnmatch.h>
#include <stdlib.h>

struct reading {
    struct why_targets *targets;
    const struct run *run;
    const char *wanted;
    bool is_glob;
    json_t *seen;    /* a set: each test with its variation */
    json_t *crashes; /* places in the list, by signature */
};

bool status_can_be_explained(enum status status)
{
    return status >= STATUS_FAIL && status <= STATUS_OOM;
}

/* The reason for an attempt that did not count begins with how it ended. */
static enum status status_as_run(const json_t *attempt)
{
    const char *reason = event_text(attempt, "reason"), *end = strstr(reason, ", not counted: ");
    if (event_status(attempt) != STATUS_LOST || !end)
        return event_status(attempt);
    auto_free char *name = xstrndup(reason, (size_t)(end - reason));
    return status_from_name(name);
}

/* The first failure is the one that met the run as it was. A retry may have had the device alone.
 */
static const json_t *find_failure(const json_t *result, bool takes_uncounted)
{
    const json_t *attempt, *uncounted = NULL;
    for (size_t i = 0; (attempt = event_attempt(result, i)); i++) {
        if (!*event_text(attempt, "job"))
            continue;
        if (status_can_be_explained(event_status(attempt)))
            return attempt;
        bool was_crowded = string_ends_with(event_text(attempt, "reason"), CROWDING_EXCUSE);
        if (!uncounted && (takes_uncounted || was_crowded) &&
            status_can_be_explained(status_as_run(attempt)))
            uncounted = attempt;
    }
    return uncounted;
}

static void note_addresses(struct why_targets *targets, const json_t *result)
{
    const json_t *attempt;
    for (size_t i = 0; (attempt = event_attempt(result, i)); i++) {
        const char *host = event_text(attempt, "host");
        const char *rest = string_after(event_text(attempt, "repro"), "rrun repro -H ");
        auto_buffer struct buffer address = { 0 };
        struct error ignored;
        if (rest && !json_object_get(targets->addresses, host) &&
            words_read(&rest, &address, &ignored) == 0)
            json_object_set_new(targets->addresses, host, event_value(buffer_text(&address)));
    }
}

static bool is_wanted(const struct reading *reading, const json_t *result)
{
    const char *test = event_text(result, "test");
    if (!reading->wanted)
        return event_status(result) != STATUS_XFAIL;
    auto_free char *title = event_title(result);
    return reading->is_glob ? fnmatch(reading->wanted, test, 0) == 0
                            : string_is(reading->wanted, test) || string_is(reading->wanted, title);
}

static bool is_first_sight(struct reading *reading, const json_t *result)
{
    auto_buffer struct buffer key = { 0 };
    buffer_add_text(&key, event_text(result, "test"));
    if (json_is_object(json_object_get(result, "vary")))
        event_dump(json_object_get(result, "vary"), &key);
    bool is_new = !json_object_get(reading->seen, buffer_text(&key));
    json_object_set_new(reading->seen, buffer_text(&key), json_true());
    return is_new;
}

static void add_result(void *context, const json_t *result)
{
    struct reading *reading = context;
    struct why_targets *targets = reading->targets;
    if (!event_is(result, "result"))
        return;
    note_addresses(targets, result);
    const json_t *failure =
        is_wanted(reading, result) ? find_failure(result, reading->wanted) : NULL;
    if (!failure || !is_first_sight(reading, result))
        return;
    const char *test = event_text(result, "test"), *crash = event_text(failure, "crash");
    const json_t *group = json_object_get(reading->crashes, crash);
    struct why_target *first = group ? &targets->list.items[json_integer_value(group)] : NULL;
    if (first) {
        first->fails_run |= event_fails(result);
        if (!string_is(first->test, test))
            strings_add(&first->alike, test);
        return;
    }
    if (*crash)
        json_object_set_new(reading->crashes, crash, json_integer((json_int_t)targets->list.count));
    struct arena *arena = &targets->arena;
    struct why_target target = { arena_strdup(arena, test),
                                 arena_strdup(arena, event_text(failure, "job")),
                                 arena_strdup(arena, event_text(failure, "host")),
                                 arena_strdup(arena, reading->run->id),
                                 json_deep_copy(json_object_get(result, "vary")),
                                 status_as_run(failure),
                                 event_number(failure, "started"),
                                 event_number(failure, "duration_s"),
                                 event_fails(result) };
    array_push(&targets->list, target);
}

/* The time may not be enough for all. So what fails the run goes first, and of that the quickest
 * for each test that it explains. */
static int by_urgency(const void *a, const void *b)
{
    const struct why_target *left = a, *right = b;
    double left_s = left->duration_s / (double)(1 + left->alike.count),
           right_s = right->duration_s / (double)(1 + right->alike.count);
    return left->fails_run != right->fails_run ? right->fails_run - left->fails_run
                                               : (left_s > right_s) - (left_s < right_s);
}

int why_targets_read(struct why_targets *targets, const struct run *run, const char *wanted,
                     struct error *err)
{
    json_auto_t *seen = json_object();
    json_auto_t *crashes = json_object();
    struct reading reading = { targets, run, wanted, .seen = seen, crashes };
    json_decref(targets->addresses);
    targets->addresses = json_object();
    if (run_read(run, NULL, add_result, &reading, err) < 0)
        return -1;
    /* Names hold brackets and stars too, so one is taken as a glob only if no test has it. */
    reading.is_glob = wanted && !targets->list.count && strpbrk(wanted, "*?[");
    if (reading.is_glob && run_read(run, NULL, add_result, &reading, err) < 0)
        return -1;
    array_sort(&targets->list, by_urgency);
    return 0;
}

static const struct rerunnable *find_live(const struct rerunnables *failures,
                                          const struct why_target *target)
{
    array_each(failure, &failures->list)
        if (string_is(failure->job, target->job) && string_is(failure->test->name, target->test))
            return failure;
    return NULL;
}

static void clear_target(struct why_target *target)
{
    json_decref(target->vary);
    strings_clear(&target->alike);
}

void why_targets_match_live(struct why_targets *targets, const struct rerunnables *failures)
{
    size_t kept = 0;
    array_each(target, &targets->list) {
        target->live = find_live(failures, target);
        if (target->live && target->live->is_known_flaky && !target->fails_run)
            clear_target(target);
        else
            targets->list.items[kept++] = *target;
    }
    targets->list.count = kept;
}

void why_targets_clear(struct why_targets *targets)
{
    array_each(target, &targets->list)
        clear_target(target);
    free(targets->list.items);
    json_decref(targets->addresses);
    arena_clear(&targets->arena);
}
