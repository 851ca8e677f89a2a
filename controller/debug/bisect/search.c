#include "controller/debug/bisect/search.h"

#include "base/memory.h"
#include "controller/debug/statistics.h"

#include <stdlib.h>

enum {
    /* Runs with neither a pass nor the failure, after which a version or a place is given up. */
    TRIES = 3
};

struct logged_run {
    size_t place, version;
    enum run_end end;
    /* Made in a place that had not shown the failure. Such runs stay out of the rates, which would
     * be too high if only the places that happened to fail were counted. */
    bool is_check;
};

struct version_runs {
    struct tally tally;       /* passes, and failures of the kind that is sought */
    unsigned unable, unalike; /* the rest of those that have ended */
    unsigned pending;
    double chance_bad; /* up to the oldest that has failed */
};

struct search {
    size_t version_count;
    unsigned runs_max;
    ARRAY(struct logged_run) log;
    enum run_end sought;
    size_t newest, alike;          /* the first and the oldest to show the failure */
    struct version_runs *versions; /* without the checks */
    bool *shows_failure;           /* by place */
};

struct search *search_new(size_t versions, size_t places, unsigned runs_max)
{
    struct search *search = xalloc(sizeof *search);
    *search = (struct search){ .version_count = versions,
                               .runs_max = runs_max,
                               .newest = SEARCH_NONE,
                               .alike = SEARCH_NONE,
                               .versions = xalloc(versions * sizeof(struct version_runs)),
                               .shows_failure = xalloc(places * sizeof(bool)) };
    return search;
}

void search_free(struct search *search)
{
    if (!search)
        return;
    free(search->log.items);
    free(search->versions);
    free(search->shows_failure);
    free(search);
}

static unsigned fruitless(const struct version_runs *runs)
{
    return runs->unable + runs->unalike;
}

static unsigned begun(const struct version_runs *runs)
{
    return runs->tally.runs + fruitless(runs) + runs->pending;
}

static bool is_stepped_over(const struct version_runs *runs)
{
    return !runs->tally.runs && fruitless(runs);
}

static bool is_given_up(const struct search *search, const struct version_runs *runs)
{
    return !runs->tally.runs && fruitless(runs) >= SMALLER(TRIES, search->runs_max);
}

static void count_end(const struct search *search, struct version_runs *runs, enum run_end end)
{
    runs->pending += end == RUN_PENDING;
    runs->unable += end == RUN_UNABLE;
    runs->unalike += end > RUN_PASSED && end != search->sought;
    runs->tally.runs += end == RUN_PASSED || (end > RUN_PASSED && end == search->sought);
    runs->tally.failures += end > RUN_PASSED && end == search->sought;
}

/* The chance that the next runs all pass, for a rate that is only known by `seen`: Laplace's rule
 * of succession. They are added to `seen`. */
static double chance_of_passes(struct tally *seen, unsigned passes)
{
    double chance = 1;
    for (unsigned i = 0; i < passes; i++, seen->runs++)
        chance *= (seen->runs - seen->failures + 1.0) / (seen->runs + 2.0);
    return chance;
}

static struct tally tally_of_bad_versions(const struct search *search)
{
    struct tally all = { 0 };
    for (size_t i = search->alike; i < search->version_count; i++) {
        all.runs += search->versions[i].tally.runs;
        all.failures += search->versions[i].tally.failures;
    }
    return all;
}

/* Bayes's rule, if each version was as likely to be the first bad one, and all bad ones fail at one
 * rate. For a version to be the first, all passes from there on must have been luck. */
static void weigh_versions(struct search *search)
{
    struct tally seen = tally_of_bad_versions(search);
    double weight = 1, total = 1, below = 0;
    for (size_t i = search->alike; i-- > 0;) {
        weight *= chance_of_passes(&seen, search->versions[i].tally.runs);
        search->versions[i].chance_bad = weight;
        total += weight;
    }
    for (size_t i = 0; i < search->alike; i++) {
        below += search->versions[i].chance_bad;
        search->versions[i].chance_bad = below / total;
    }
}

/* The last version before the failure that may run, or SEARCH_NONE. */
static size_t last_good(const struct search *search)
{
    size_t version = search->alike - 1;
    while (version != SEARCH_NONE && is_stepped_over(&search->versions[version]))
        version--;
    return version;
}

static size_t oldest_that_may_run(const struct search *search)
{
    size_t version = 0;
    while (version < search->alike && is_stepped_over(&search->versions[version]))
        version++;
    return version;
}

/* A version between `good` and the failure that deserves another try, or SEARCH_NONE. */
static size_t version_to_retry(const struct search *search, size_t good)
{
    size_t best = SEARCH_NONE;
    for (size_t i = good + 1; i < search->alike; i++)
        if (!is_given_up(search, &search->versions[i]) &&
            (best == SEARCH_NONE || begun(&search->versions[i]) < begun(&search->versions[best])))
            best = i;
    return best;
}

/* Newer versions may fail more often than the first bad one, so the two neighbours' own runs must
 * show the difference as well. */
static double certainty_of(const struct search *search, size_t good)
{
    struct tally seen = search->versions[search->alike].tally;
    double luck = chance_of_passes(&seen, search->versions[good].tally.runs);
    return SMALLER(1 / (1 + luck), 1 - search->versions[good].chance_bad);
}

bool search_has_enough(const struct search *search)
{
    if (!search->sought)
        return false;
    size_t good = last_good(search);
    return version_to_retry(search, good) == SEARCH_NONE &&
           (good == SEARCH_NONE || (certainty_of(search, good) >= SEARCH_CERTAINTY &&
                                    search->versions[oldest_that_may_run(search)].tally.runs));
}

bool search_awaits(const struct search *search, size_t id)
{
    const struct logged_run *run = &search->log.items[id];
    return !run->is_check && run->version <= search->alike && last_good(search) != SEARCH_NONE;
}

static double distance(double a, double b)
{
    return a > b ? a - b : b - a;
}

/* A run tells most if its version is as likely bad as good. Runs that are made at once divide the
 * chances among them: this is the middle of the widest span that none of them covers. */
static double most_telling_chance(const struct search *search)
{
    double from = 0, widest = 0, middle = 0;
    for (size_t i = 0; i <= search->alike; i++) {
        if (i < search->alike && !search->versions[i].pending)
            continue;
        double to = i < search->alike ? search->versions[i].chance_bad : 1;
        if (to - from > widest) {
            widest = to - from;
            middle = from + widest / 2;
        }
        from = to;
    }
    return middle;
}

static size_t most_telling_version(const struct search *search, size_t good)
{
    double wanted = most_telling_chance(search);
    size_t best = good;
    for (size_t i = good; i-- > 0;)
        if (!is_stepped_over(&search->versions[i]) &&
            distance(search->versions[i].chance_bad, wanted) <
                distance(search->versions[best].chance_bad, wanted))
            best = i;
    return best;
}

static size_t choose_version(const struct search *search)
{
    const struct version_runs *versions = search->versions, *bad = &versions[search->alike];
    size_t good = last_good(search), oldest = oldest_that_may_run(search);
    if (good == SEARCH_NONE)
        return version_to_retry(search, good);
    if (!begun(&versions[oldest]))
        return oldest;
    if (certainty_of(search, good) >= SEARCH_CERTAINTY)
        return versions[oldest].tally.runs ? version_to_retry(search, good) : oldest;
    size_t version = most_telling_version(search, good);
    if (begun(&versions[version]) >= search->runs_max)
        version = good;
    /* Passes count for more, the better the rate of the failure is known. */
    bool is_settling = version == good && versions[good].chance_bad < 0.5;
    unsigned passes = begun(&versions[version]),
             known = is_settling ? begun(bad) : tally_of_bad_versions(search).runs + bad->pending;
    bool bad_is_due = 3 * (known + 1) <= 2 * passes || passes >= search->runs_max;
    return bad_is_due && begun(bad) < search->runs_max ? search->alike : version;
}

/* The place's checks of the newest version that it has not given up. Gives that version. */
static size_t find_checks(const struct search *search, size_t place, struct version_runs *ret)
{
    auto_free struct version_runs *own = xalloc(search->version_count * sizeof *own);
    array_each(run, &search->log)
        if (run->place == place)
            count_end(search, &own[run->version], run->end);
    size_t version = search->sought ? search->newest : search->version_count - 1;
    while (version != SEARCH_NONE && is_given_up(search, &own[version]))
        version = search->sought ? SEARCH_NONE : version - 1;
    if (version != SEARCH_NONE)
        *ret = own[version];
    return version;
}

static size_t choose_check(const struct search *search, size_t place)
{
    struct version_runs checks = { 0 };
    size_t version = find_checks(search, place, &checks);
    unsigned most = search->runs_max;
    if (search->sought) {
        struct tally bad = tally_of_bad_versions(search);
        most = runs_to_rule_out((bad.failures + 1.0) / (bad.runs + 2.0), most);
    }
    if (version == SEARCH_NONE || begun(&checks) >= most)
        return SEARCH_NONE;
    /* If the newest will not fail, one run of the oldest shows whether the order is backwards. */
    bool has_tried_oldest = false;
    array_each(run, &search->log)
        has_tried_oldest |= run->version == 0;
    return !search->sought && !has_tried_oldest && checks.tally.runs * 2 >= most - 1 ? 0 : version;
}

bool search_begin_run(struct search *search, size_t place, struct search_run *ret)
{
    if (search_has_enough(search))
        return false;
    bool is_check = !search->shows_failure[place];
    size_t version = is_check ? choose_check(search, place) : choose_version(search);
    if (version == SEARCH_NONE ||
        (!is_check && begun(&search->versions[version]) >= search->runs_max))
        return false;
    search->versions[version].pending += !is_check;
    *ret = (struct search_run){ search->log.count, version };
    array_push(&search->log, (struct logged_run){ place, version, RUN_PENDING, is_check });
    return true;
}

static void note_failures(struct search *search)
{
    array_each(run, &search->log) {
        if (run->end == search->sought) {
            search->shows_failure[run->place] = true;
            search->alike = SMALLER(search->alike, run->version);
        }
    }
}

void search_end_run(struct search *search, size_t id, enum run_end end)
{
    struct logged_run *run = &search->log.items[id];
    struct version_runs checks;
    if (!search->sought && end > RUN_PASSED &&
        (run->version || find_checks(search, run->place, &checks) == 0)) {
        search->sought = end;
        search->newest = run->version;
    }
    run->end = end;
    if (!run->is_check) {
        search->versions[run->version].pending--;
        count_end(search, &search->versions[run->version], end);
    }
    if (!search->sought)
        return;
    if (end == search->sought)
        note_failures(search);
    weigh_versions(search);
}

static struct search_answer answer_without_failure(const struct search *search)
{
    struct search_answer answer = { SEARCH_NOTHING_RUNS, SEARCH_NONE, SEARCH_NONE, SEARCH_NONE,
                                    SEARCH_NONE };
    array_each(run, &search->log) {
        if (run->end == RUN_PASSED &&
            (answer.newest == SEARCH_NONE || run->version > answer.newest)) {
            answer.finding = SEARCH_NEVER_FAILS;
            answer.newest = run->version;
        }
    }
    return answer;
}

struct search_answer search_answer(const struct search *search)
{
    if (!search->sought)
        return answer_without_failure(search);
    size_t good = last_good(search);
    struct search_answer answer = {
        SEARCH_UNSURE, search->newest, good,
        search->alike, search->alike,  good == SEARCH_NONE ? 0 : certainty_of(search, good)
    };
    if (!search_has_enough(search))
        return answer;
    if (good == SEARCH_NONE) {
        answer.finding = SEARCH_OLDEST_FAILS;
        return answer;
    }
    /* A version that always fails in another way is bad too, if no good one follows it. */
    for (size_t i = search->alike; i-- > good + 1;)
        if (!search->versions[i].unable)
            answer.bad = i;
    answer.finding = answer.bad == good + 1 ? SEARCH_FOUND : SEARCH_RANGE;
    return answer;
}

bool search_uses_place(const struct search *search, size_t place)
{
    return search->shows_failure[place];
}

enum run_end search_sought(const struct search *search)
{
    return search->sought;
}
