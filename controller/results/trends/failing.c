/* Tells tests that are broken from those that are flaky. */
#include "controller/results/trends/finders.h"

#include "base/units.h"

#include <stdlib.h>

/* A flaky test is broken only if chance would give fewer such streaks than this. */
#define CHANCE_MAX 0.001
enum {
    HOST_QUIET_DAYS = 7 /* after which a host's failures are no longer news */
};

/* One fault that was soon mended also ends a short streak on each host, so those are not added up.
 */
static bool is_flaky(const struct course *course)
{
    unsigned days = 0;
    array_each(day, &course->days)
        days += day->recoveries != 0;
    array_each(track, course) {
        unsigned recoveries = track->undated.recoveries;
        array_each(day, &track->days)
            recoveries += day->recoveries;
        if (recoveries >= 2)
            return true;
    }
    return course->total.retried || days >= 3;
}

static double flake_rate(const struct course *course)
{
    return course->total.flakes / LARGER((double)course->total.flakes + course->total.passes, 1);
}

static bool may_be_chance(const struct course *course, unsigned streak)
{
    double chance = is_flaky(course), rate = flake_rate(course);
    for (unsigned i = 0; i < SMALLER(streak, 1000); i++)
        chance *= rate;
    return chance >= CHANCE_MAX;
}

/* The failures in a row that a test ends with. */
struct breakage {
    unsigned count;
    const struct past_attempt *pass, *first, *last; /* each may be NULL */
    const char *pass_host, *first_host, *last_host;
    struct strings hosts;
    int64_t last_day;
    bool has_ever_passed, has_undated;
};

/* Within one run, the order of attempts on several hosts means nothing. */
static bool follows(const struct past_attempt *failure, const struct past_attempt *pass)
{
    return !pass || (failure->run != pass->run && failure->time_ms >= pass->time_ms);
}

static void take_pass(struct breakage *breakage, const struct past_track *track)
{
    breakage->has_ever_passed |= track->has_ever_passed;
    if (track->pass.run && (!breakage->pass || track->pass.time_ms > breakage->pass->time_ms)) {
        breakage->pass = &track->pass;
        breakage->pass_host = track->host;
    }
}

static void take_streak(struct breakage *breakage, const struct past_track *track)
{
    unsigned count = 0;
    bool is_whole = true; /* all of the streak follows the pass, also what is no longer kept */
    array_each(failure, &track->failures) {
        if (!track->streak || !failure->is_in_streak)
            continue;
        if (!follows(failure, breakage->pass)) {
            is_whole = false;
            continue;
        }
        count++;
        if (!breakage->first || failure->time_ms < breakage->first->time_ms) {
            breakage->first = failure;
            breakage->first_host = track->host;
        }
        if (!breakage->last || failure->time_ms >= breakage->last->time_ms) {
            breakage->last = failure;
            breakage->last_host = track->host;
        }
    }
    if (!(count = is_whole ? track->streak : count))
        return;
    breakage->count += count;
    breakage->last_day = LARGER(breakage->last_day, track->last_day);
    breakage->has_undated |=
        !track->failures.count || (!track->pass.run && track->undated.failures);
    strings_add(&breakage->hosts, track->host);
}

/* Whether some host has seen a pass whose time is not known, and no failure since. */
static bool has_undated_pass(const struct course *course)
{
    array_each(track, course)
        if (!track->streak && track->has_ever_passed && track->last_day == course->last_day &&
            (!track->pass.run ||
             (track->failures.count &&
              track->failures.items[track->failures.count - 1].run->id > track->pass.run->id)))
            return true;
    return false;
}

static struct breakage find_everywhere(const struct course *course)
{
    struct breakage breakage = { 0 };
    if (has_undated_pass(course))
        return breakage;
    array_each(track, course)
        take_pass(&breakage, track);
    array_each(track, course)
        if (track->failures.count || track->last_day == course->last_day)
            take_streak(&breakage, track);
    return breakage;
}

/* Whether the test passed elsewhere in the time that it failed there. If it has failed elsewhere
 * too, the fault may be mended, and the test only not have run there since. */
static bool fails_alone(const struct course *course, const struct past_track *track)
{
    int64_t from = INT64_MAX, to = 0; /* the runs of its streak */
    array_each(failure, &track->failures) {
        if (failure->is_in_streak) {
            from = SMALLER(from, failure->run->id);
            to = failure->run->id;
        }
    }
    array_each(other, course) {
        bool is_spared = other->has_ever_passed && other->last_day >= track->last_day - 1;
        array_each(failure, &other->failures)
            is_spared &= failure->run->id < from;
        for (size_t i = 0; i < other->time_count; i++)
            is_spared |= other->times[i].run >= from && other->times[i].run <= to;
        if (is_spared && !other->streak)
            return true;
    }
    return false;
}

static bool is_broken_there(const struct course *course, const struct past_track *track)
{
    return track->streak >= 3 && track->last_day + HOST_QUIET_DAYS >= course->last_day &&
           !may_be_chance(course, track->streak) && fails_alone(course, track);
}

static struct breakage find_on_some_hosts(const struct course *course)
{
    struct breakage breakage = { 0 };
    array_each(track, course)
        if (is_broken_there(course, track))
            take_pass(&breakage, track);
    array_each(track, course)
        if (is_broken_there(course, track))
            take_streak(&breakage, track);
    return breakage;
}

static json_t *attempt_fields(const struct past_attempt *attempt, const char *host)
{
    if (!attempt)
        return json_null();
    json_t *fields = json_object();
    event_set_text(fields, "run", attempt->run->name);
    event_set_text(fields, "commit", attempt->run->commit);
    event_set_seconds(fields, "time", (uint64_t)attempt->time_ms);
    event_set_text(fields, "job", attempt->job);
    event_set_text(fields, "host", host);
    event_set_text(fields, "driver", attempt->driver);
    event_set_text(fields, "status", attempt->status);
    event_set_text(fields, "reason", attempt->cause);
    return fields;
}

static void add_when(const struct past_attempt *attempt, struct buffer *text)
{
    buffer_format(text, "%s ", units_show_date((uint64_t)attempt->time_ms).text);
    run_describe(attempt->run, text);
}

static void describe_breakage(const struct breakage *breakage, bool is_partial, struct buffer *text)
{
    auto_free char *hosts = strings_join(&breakage->hosts, ", ");
    buffer_format(text, "%s in a row%s%s", units_show_count(breakage->count, "failure").text,
                  is_partial ? ", only on " : "", is_partial ? hosts : "");
    if (breakage->first) {
        buffer_add_text(text, breakage->has_undated ? "; first dated failure " : "; first failed ");
        add_when(breakage->first, text);
    }
    if (!breakage->pass) {
        buffer_add_text(text, breakage->has_ever_passed ? "; its last pass has no date"
                                                        : "; no pass is known");
        return;
    }
    buffer_add_text(text, "; last passed ");
    add_when(breakage->pass, text);
    if (breakage->first && *breakage->pass->driver &&
        !string_is(breakage->pass->driver, breakage->first->driver))
        buffer_format(text, ", with driver %s in place of %s", breakage->pass->driver,
                      breakage->first->driver);
}

static bool fails_as_expected(const struct course *course)
{
    const struct past_attempt *last = NULL;
    array_each(track, course)
        array_each(failure, &track->failures)
            if (!last || failure->time_ms >= last->time_ms)
                last = failure;
    return last && string_is(last->status, "xfail");
}

static json_t *breakage_event(const struct course *course, const struct breakage *breakage,
                              bool is_partial)
{
    json_t *event = course_event(course, "broken");
    auto_buffer struct buffer text = { 0 };
    describe_breakage(breakage, is_partial, &text);
    event_set_text(event, "text", text.data);
    json_object_set_new(event, "failures", json_integer(breakage->count));
    json_object_set_new(event, "hosts", event_strings(&breakage->hosts));
    json_object_set_new(event, "passes_elsewhere", json_boolean(is_partial));
    json_object_set_new(event, "first_failure",
                        attempt_fields(breakage->first, breakage->first_host));
    json_object_set_new(event, "last_failure", attempt_fields(breakage->last, breakage->last_host));
    json_object_set_new(event, "last_pass", attempt_fields(breakage->pass, breakage->pass_host));
    return event;
}

json_t *trend_broken(const struct course *course)
{
    if (fails_as_expected(course))
        return NULL;
    struct breakage everywhere = find_everywhere(course), some = find_on_some_hosts(course);
    /* A host that has failed for long may also have had the latest run. */
    bool is_partial = some.count > everywhere.count && some.hosts.count >= everywhere.hosts.count;
    json_t *event = NULL;
    if (is_partial)
        event = breakage_event(course, &some, true);
    else if (everywhere.count && !may_be_chance(course, everywhere.count))
        event = breakage_event(course, &everywhere, false);
    strings_clear(&everywhere.hosts);
    strings_clear(&some.hosts);
    return event;
}

/* Where all of its latest failures were, if that is one host or device of several. */
static char *find_only_place(const struct course *course)
{
    const struct past_track *failing = NULL;
    array_each(track, course) {
        if (failing && track->failures.count)
            return NULL;
        failing = track->failures.count ? track : failing;
    }
    if (!failing || failing->failures.count < 5)
        return NULL;
    const char *device = failing->failures.items->device;
    array_each(failure, &failing->failures)
        device = string_is(device, failure->device) ? device : "";
    if (course->count == 1 &&
        (!*device || !failing->pass.run || string_is(device, failing->pass.device)))
        return NULL;
    return xformat("%s%s%s", failing->host, *device ? "/" : "", device);
}

json_t *trend_flaky(const struct course *course)
{
    if (!is_flaky(course) || fails_as_expected(course))
        return NULL;
    const struct past_day *total = &course->total;
    /* Failures that no pass has followed yet are of the same kind, or the test would be broken. */
    json_int_t failures = total->flakes;
    array_each(track, course)
        failures += track->streak;
    json_int_t runs = failures + total->passes;
    double rate = (double)failures / (double)LARGER(runs, 1);
    auto_buffer struct buffer text = { 0 };
    buffer_format(&text, "failed %lld of %lld attempts (%.*f%%)", failures, runs, rate < 0.1,
                  100 * rate);
    if (total->retried)
        buffer_format(&text, ", and passed in the same run after %u of them", total->retried);
    auto_free char *place = find_only_place(course);
    if (place)
        buffer_format(&text, "; its latest failures were all on %s", place);

    json_t *event = course_event(course, "flaky");
    event_set_text(event, "text", text.data);
    json_object_set_new(event, "runs", json_integer(runs));
    json_object_set_new(event, "failures", json_integer(failures));
    json_object_set_new(event, "rate", json_real(rate));
    json_object_set_new(event, "retried", json_integer(total->retried));
    event_set_text(event, "only_on", place);
    return event;
}
