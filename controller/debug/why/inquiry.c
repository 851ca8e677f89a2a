/* Each call reasons from the start, and stops where it lacks runs. A decision reads only the first
 * so many runs of an experiment, so later ones never undo it.
 *
 * Every cause is a pair of experiments, one of which fails more often. A cheap look raises the
 * suspicion, a search narrows it down, and fresh runs have to prove it. */
#include "controller/debug/why/inquiry.h"

#include "controller/debug/diff/minimize.h"
#include "controller/debug/statistics.h"

#include <string.h>

/* Fisher's two-sided p-value for a proof, which 10 of 10 against 0 of 10 just reaches. */
#define PROOF_P_MAX 2e-5

enum {
    RUNS_TO_REPRODUCE = 32, /* a failure of one time in four hides from them 1 time in 10,000 */
    RUNS_TO_SUSPECT = 48,
    RUNS_FOR_ALWAYS = 20,
    RUNS_TO_GUESS_ALWAYS = 3,
    RUNS_TO_CHECK = 3,
    PROOF_LEAST_RUNS = 10,
    RAREST_PROVEN = 16, /* one time in so many */
    CAUSE_FACTOR = 4,   /* a cause makes the failure at least so many times as frequent */
    SEARCH_REPEATS_MAX = 100
};

/* How many runs an experiment has at each look. */
static const unsigned looks[] = {
    2, 3, 4, 6, 10, 14, 20, 26, 32, 40, 48, 56, 64, 80, 96, 128, 160
};
/* The least clean runs that clear some suspects, in the first search and in each one after a proof
 * has failed. */
static const unsigned search_repeats[] = { 4, 16, 40 };

static const struct experiment alone = { EXPERIMENT_ALONE };

enum reply {
    WAITS,
    NO,
    YES
};

struct inquiry {
    const struct inquiry_facts *facts;
    const struct notebook *notebook;
    struct arena *arena;
    struct inquiry_step step;
    unsigned last_series;
};

const char *why_finding_name(enum why_finding finding)
{
    static const char *const names[] = { "unknown", "neighbour", "order", "device",
                                         "changed", "flaky",     "always" };
    return names[finding];
}

bool want_is_met(struct want want, const struct page *page)
{
    struct counts seen = page_count(page, want.runs);
    return seen.runs == want.runs ||
           (want.enough_failures && seen.failures >= want.enough_failures);
}

static void add_want(struct inquiry_step *step, struct want want)
{
    for (struct want *other = step->wants; other < step->wants + step->want_count; other++) {
        if (want.experiment.kind == EXPERIMENT_ALONE &&
            other->experiment.kind == EXPERIMENT_ALONE &&
            want.experiment.twin == other->experiment.twin) {
            other->runs = LARGER(other->runs, want.runs);
            return;
        }
    }
    step->wants[step->want_count++] = want;
}

/* Gives NO if the experiment cannot have those runs. */
static enum reply look(struct inquiry *inquiry, struct want want, struct counts *ret)
{
    const struct page *page = notebook_find(inquiry->notebook, want.experiment);
    *ret = page_count(page, want.runs);
    if (want_is_met(want, page))
        return YES;
    if (page && page->trouble)
        return NO;
    add_want(&inquiry->step, want);
    return WAITS;
}

/* The claim that a test fails in one experiment, and not in another. */
struct contrast {
    struct experiment with, without;
    bool must_pass; /* so a failure of another kind counts against `without` too */
    struct counts seen_with, seen_without;
    struct tally against; /* what counts against `without` */
};

static enum reply look_at_both(struct inquiry *inquiry, struct contrast *contrast, unsigned runs)
{
    size_t wanted = inquiry->step.want_count;
    enum reply with = look(inquiry, (struct want){ contrast->with, runs }, &contrast->seen_with);
    enum reply without =
        look(inquiry, (struct want){ contrast->without, runs }, &contrast->seen_without);
    contrast->against = (struct tally){ runs, contrast->seen_without.failures };
    contrast->against.failures += contrast->must_pass ? contrast->seen_without.others : 0;
    if (with != NO && without != NO)
        return with == YES && without == YES ? YES : WAITS;
    inquiry->step.want_count = wanted;
    return NO;
}

static bool is_far_ahead(const struct contrast *contrast)
{
    return contrast->seen_with.failures >= CAUSE_FACTOR * contrast->against.failures;
}

static bool is_hopeless(const struct contrast *contrast, unsigned least_against)
{
    unsigned against = contrast->against.failures;
    return against >= least_against && (CAUSE_FACTOR - 1) * against >= contrast->seen_with.failures;
}

static enum reply suspect(struct inquiry *inquiry, struct contrast *contrast)
{
    for (const unsigned *runs = looks; *runs <= RUNS_TO_SUSPECT; runs++) {
        enum reply reply = look_at_both(inquiry, contrast, *runs);
        if (reply != YES)
            return reply;
        if (contrast->seen_with.failures >= 3 && is_far_ahead(contrast))
            return YES;
        if (is_hopeless(contrast, 2))
            break;
    }
    return NO;
}

static bool has_trouble(const struct inquiry *inquiry, struct experiment experiment, unsigned twin)
{
    experiment.twin = twin;
    const struct page *page = notebook_find(inquiry->notebook, experiment);
    return page && page->trouble;
}

/* Gives whether each of the devices has had its `runs`. */
static bool look_at_each(struct inquiry *inquiry, struct experiment experiment, unsigned devices,
                         unsigned runs, struct counts *ret)
{
    bool is_complete = true;
    *ret = (struct counts){ 0 };
    for (experiment.twin = 0; devices >> experiment.twin; experiment.twin++) {
        struct counts seen = { 0 };
        if (devices >> experiment.twin & 1)
            is_complete &= look(inquiry, (struct want){ experiment, runs }, &seen) == YES;
        counts_add(ret, seen);
    }
    return is_complete;
}

/* Each device makes as many runs with as without, so one that is sick can accuse nobody. The two
 * never run at the same time, as a neighbour may disturb the whole host. */
static enum reply look_on_twins(struct inquiry *inquiry, struct contrast *contrast, unsigned runs)
{
    unsigned devices = 0;
    for (unsigned twin = 0; twin <= inquiry->facts->twin_count; twin++)
        if (!has_trouble(inquiry, contrast->with, twin) &&
            !has_trouble(inquiry, contrast->without, twin))
            devices |= 1U << twin;
    if (!(devices & 1))
        return NO;
    unsigned count = (unsigned)__builtin_popcount(devices), each = (runs + count - 1) / count;
    if (!look_at_each(inquiry, contrast->with, devices, each, &contrast->seen_with) ||
        !look_at_each(inquiry, contrast->without, devices, each, &contrast->seen_without))
        return WAITS;
    contrast->against =
        (struct tally){ contrast->seen_without.runs, contrast->seen_without.failures };
    return YES;
}

typedef enum reply looker(struct inquiry *inquiry, struct contrast *contrast, unsigned runs);

static enum reply prove_by(looker *look_at, struct inquiry *inquiry, struct contrast *contrast)
{
    for (const unsigned *runs = looks; runs < looks + COUNT_OF(looks); runs++) {
        if (*runs < PROOF_LEAST_RUNS)
            continue;
        enum reply reply = look_at(inquiry, contrast, *runs);
        if (reply != YES)
            return reply;
        struct tally with = { contrast->seen_with.runs, contrast->seen_with.failures };
        if (is_far_ahead(contrast) && tallies_p_value(with, contrast->against) <= PROOF_P_MAX)
            return YES;
        if (is_hopeless(contrast, 3) ||
            (*runs >= RUNS_TO_REPRODUCE && with.failures * RAREST_PROVEN < with.runs))
            break;
    }
    return NO;
}

/* A proof takes most of the runs, so the device's twins share it unless it is about the place. They
 * may lack the failure, or have one of their own. So if the runs on the device itself still look
 * guilty, they go on alone. */
static enum reply prove(struct inquiry *inquiry, struct contrast *contrast, unsigned series)
{
    contrast->with.series = contrast->without.series = series;
    bool is_about_place = contrast->must_pass || contrast->with.index != PASS_LAST;
    if (is_about_place || !inquiry->facts->twin_count)
        return prove_by(look_at_both, inquiry, contrast);
    enum reply reply = prove_by(look_on_twins, inquiry, contrast);
    if (reply != NO)
        return reply;
    unsigned each = contrast->seen_with.runs / (inquiry->facts->twin_count + 1);
    struct counts with = page_count(notebook_find(inquiry->notebook, contrast->with), each),
                  without = page_count(notebook_find(inquiry->notebook, contrast->without), each);
    return with.failures >= CAUSE_FACTOR * without.failures
               ? prove_by(look_at_both, inquiry, contrast)
               : NO;
}

/* Gives a finding that has no culprits yet. */
static enum reply prove_finding(struct inquiry *inquiry, struct contrast contrast,
                                enum why_finding finding)
{
    enum reply reply = prove(inquiry, &contrast, ++inquiry->last_series);
    if (reply == YES)
        inquiry->step.explanation = (struct explanation){ finding, contrast.seen_with,
                                                          contrast.seen_without, contrast.without };
    return reply;
}

/* `whole` with only those of its suspects that are `chosen`, which has a place for each. */
static struct experiment part_of(struct inquiry *inquiry, struct experiment whole,
                                 const bool *chosen)
{
    bool *taken = arena_new(inquiry->arena, bool, whole.count), takes_any = false;
    for (size_t i = 0; i < whole.count; i++)
        takes_any |= taken[i] = whole.taken[i] && *chosen++;
    whole.taken = taken;
    return takes_any || whole.kind == EXPERIMENT_MIXED ? whole : alone;
}

static struct experiment whole_of(struct inquiry *inquiry, enum experiment_kind kind,
                                  unsigned index, size_t count)
{
    return (struct experiment){ kind, index,
                                memset(arena_new(inquiry->arena, bool, count), true, count),
                                count };
}

struct culprit_search {
    struct inquiry *inquiry;
    struct experiment whole;
    unsigned repeats, enough_failures;
};

static int fails_with(void *context, const bool *chosen)
{
    const struct culprit_search *search = context;
    struct counts seen;
    struct want want = { part_of(search->inquiry, search->whole, chosen), search->repeats,
                         search->enough_failures };
    return look(search->inquiry, want, &seen) == WAITS ? -1
                                                       : seen.failures >= search->enough_failures;
}

/* Each culprit has to make a difference of its own, so that none is accused for its company. */
static enum reply prove_culprits(struct inquiry *inquiry, struct experiment whole, bool *chosen,
                                 struct explanation *ret)
{
    unsigned series = ++inquiry->last_series;
    *ret = (struct explanation){ .culprits = part_of(inquiry, whole, chosen) };
    enum reply reply = NO;
    for (size_t i = 0, count = experiment_count_taken(whole); i < count; i++) {
        if (!chosen[i])
            continue;
        chosen[i] = false;
        struct contrast contrast = { ret->culprits, part_of(inquiry, whole, chosen) };
        chosen[i] = true;
        if ((reply = prove(inquiry, &contrast, series)) != YES)
            break;
        ret->with = contrast.seen_with.runs > ret->with.runs ? contrast.seen_with : ret->with;
        counts_add(&ret->without, contrast.seen_without);
        ret->control = contrast.without;
    }
    return reply;
}

/* `seen` is how often it has failed with all the suspects. A search that bad luck has misled fails
 * its proof, and the next takes more care. */
static enum reply find_culprits(struct inquiry *inquiry, struct experiment whole,
                                struct counts seen, struct explanation *ret)
{
    size_t count = experiment_count_taken(whole);
    bool *chosen = arena_new(inquiry->arena, bool, count);
    double rate = seen.failures / (seen.runs + 1.0);
    unsigned repeats = runs_to_rule_out(rate, SEARCH_REPEATS_MAX);
    enum reply reply = NO;
    for (size_t i = 0; reply == NO && i < (count > 1 ? COUNT_OF(search_repeats) : 1); i++) {
        struct culprit_search search = { inquiry, whole, LARGER(repeats, search_repeats[i]), 1 };
        /* The test may also fail now and then by itself, so one failure no longer counts. */
        if (i)
            search.enough_failures += (unsigned)(rate * search.repeats / CAUSE_FACTOR);
        search.whole.series = ++inquiry->last_series;
        reply = minimize(count, fails_with, &search, chosen) < 0
                    ? WAITS
                    : prove_culprits(inquiry, whole, chosen, ret);
    }
    return reply;
}

/* For suspects that are all `taken` in `whole`. */
static enum reply pursue(struct inquiry *inquiry, struct contrast contrast, struct experiment whole,
                         enum why_finding finding)
{
    enum reply reply = suspect(inquiry, &contrast);
    if (reply != YES)
        return reply;
    struct explanation found;
    reply = find_culprits(inquiry, whole, contrast.seen_with, &found);
    found.finding = finding;
    if (reply == YES)
        inquiry->step.explanation = found;
    bool was_that_proof = whole.kind != EXPERIMENT_MIXED && experiment_count_taken(whole) == 1;
    return reply != NO || was_that_proof ? reply : prove_finding(inquiry, contrast, finding);
}

/* The earlier cases are the first company, and each group of neighbours is one more. */
static enum reply try_company(struct inquiry *inquiry, size_t number, unsigned runs,
                              bool *is_cleared)
{
    const struct inquiry_facts *facts = inquiry->facts;
    struct experiment company =
        number ? (struct experiment){ EXPERIMENT_BESIDE, 0, facts->groups[number - 1],
                                      facts->neighbour_count }
               : whole_of(inquiry, EXPERIMENT_AFTER, 0, facts->earlier_count);
    struct counts seen;
    enum reply reply = look(inquiry, (struct want){ company, runs, 1 }, &seen);
    if (reply == YES && !seen.failures)
        return NO;
    *is_cleared = true;
    return reply != YES ? reply
                        : pursue(inquiry, (struct contrast){ company, alone }, company,
                                 number ? WHY_NEIGHBOUR : WHY_ORDER);
}

/* Runs it alone and in each company by turns, until it fails in one of them. */
static enum reply try_to_reproduce(struct inquiry *inquiry)
{
    const struct inquiry_facts *facts = inquiry->facts;
    bool *is_cleared = arena_new(inquiry->arena, bool, facts->group_count + 1);
    is_cleared[0] = !facts->earlier_count;
    for (const unsigned *runs = looks; *runs <= RUNS_TO_REPRODUCE; runs++) {
        struct counts seen;
        enum reply reply = look(inquiry, (struct want){ alone, *runs }, &seen);
        if (reply != YES)
            return reply;
        /* No company could make that much worse. */
        if (seen.failures >= 2 && seen.failures * (CAUSE_FACTOR - 1) >= seen.runs)
            break;
        for (size_t i = 0; i <= facts->group_count; i++)
            if (!is_cleared[i] && (reply = try_company(inquiry, i, *runs, &is_cleared[i])) != NO)
                return reply;
        if (seen.failures >= 2)
            break;
    }
    return NO;
}

static enum reply compare_with(struct inquiry *inquiry, unsigned pass, struct experiment *ret)
{
    struct pass_comparison comparison = inquiry->facts->passes[pass];
    *ret = whole_of(inquiry, EXPERIMENT_MIXED, pass, comparison.differences);
    if (comparison.is_made)
        return comparison.differences ? YES : NO;
    inquiry->step.pass_to_compare = (int)pass;
    return WAITS;
}

static enum reply try_last_pass(struct inquiry *inquiry)
{
    struct experiment changes;
    enum reply reply =
        inquiry->facts->has_last_pass ? compare_with(inquiry, PASS_LAST, &changes) : NO;
    if (reply != YES)
        return reply;
    struct experiment as_it_passed =
        part_of(inquiry, changes, arena_new(inquiry->arena, bool, changes.count));
    return pursue(inquiry, (struct contrast){ alone, as_it_passed, true }, changes, WHY_CHANGED);
}

/* The device is proven by now, and stays so whatever becomes of this. */
static enum reply narrow_device(struct inquiry *inquiry, unsigned place)
{
    struct explanation *explanation = &inquiry->step.explanation, narrowed;
    struct experiment differences;
    enum reply reply = compare_with(inquiry, PASS_AT_PLACE + place, &differences);
    if (reply == YES && differences.count == 1)
        explanation->culprits = differences;
    else if (reply == YES &&
             (reply = find_culprits(inquiry, differences, explanation->with, &narrowed)) == YES)
        explanation->culprits = narrowed.culprits;
    return reply == WAITS ? WAITS : YES;
}

/* The places are looked at side by side, and judged in their order. */
static enum reply try_places(struct inquiry *inquiry)
{
    bool waits = false;
    for (unsigned place = 0; place < inquiry->facts->place_count; place++) {
        struct contrast contrast = { alone, { EXPERIMENT_ELSEWHERE, place }, true };
        enum reply reply = suspect(inquiry, &contrast);
        if (reply == YES && waits)
            break;
        waits |= reply == WAITS;
        if (reply == YES && (reply = prove_finding(inquiry, contrast, WHY_DEVICE)) != NO)
            return reply == YES ? narrow_device(inquiry, place) : WAITS;
    }
    return waits ? WAITS : NO;
}

/* Kept kernels are a part of the runner's state, like any other that only one device has. */
static enum reply try_cold_cache(struct inquiry *inquiry)
{
    struct contrast contrast = { alone, { EXPERIMENT_COLD }, true };
    enum reply reply = inquiry->facts->was_warm ? suspect(inquiry, &contrast) : NO;
    return reply == YES ? prove_finding(inquiry, contrast, WHY_DEVICE) : reply;
}

static enum reply try_causes_of_its_own(struct inquiry *inquiry)
{
    bool device_first = inquiry->facts->suspects_device;
    enum reply reply = try_cold_cache(inquiry);
    if (reply == NO)
        reply = (device_first ? try_places : try_last_pass)(inquiry);
    if (reply == NO)
        reply = (device_first ? try_last_pass : try_places)(inquiry);
    return reply;
}

/* Of the runs of the test as it is now. */
static struct counts count_unmixed(const struct notebook *notebook)
{
    struct counts all = { 0 };
    array_each(page, &notebook->pages)
        if ((*page)->experiment.kind != EXPERIMENT_MIXED &&
            (*page)->experiment.kind != EXPERIMENT_CHECKED)
            counts_add(&all, page_count(*page, UINT32_MAX));
    return all;
}

static void conclude_without_cause(struct inquiry *inquiry)
{
    struct counts all = count_unmixed(inquiry->notebook), seen;
    if (!all.failures)
        return;
    if (all.failures + all.others < all.runs) {
        inquiry->step.explanation.finding = WHY_FLAKY;
        return;
    }
    for (const unsigned *runs = looks; *runs <= RUNS_FOR_ALWAYS; runs++)
        if (look(inquiry, (struct want){ alone, *runs }, &seen) != YES)
            break;
    if (all.runs >= RUNS_TO_GUESS_ALWAYS)
        inquiry->step.explanation.finding = WHY_ALWAYS;
}

/* One run under a checker may say more than all the others, so it goes ahead of them once the test
 * has had its first look. It has no part in the finding. */
static void put_checkers_first(struct inquiry *inquiry)
{
    struct counts seen = page_count(notebook_find(inquiry->notebook, alone), looks[0]);
    unsigned runs = seen.failures == seen.runs ? 1 : RUNS_TO_CHECK;
    for (unsigned i = 0; seen.runs == looks[0] && inquiry->facts->checkers >> i; i++) {
        struct want want = { { EXPERIMENT_CHECKED, i }, runs, 1 };
        const struct page *page = notebook_find(inquiry->notebook, want.experiment);
        if (!(inquiry->facts->checkers >> i & 1) || want_is_met(want, page) ||
            (page && page->trouble))
            continue;
        inquiry->step.wants[0] = want;
        inquiry->step.want_count = 1;
        inquiry->step.pass_to_compare = -1;
        return;
    }
}

struct inquiry_step inquiry_next(const struct inquiry_facts *facts, const struct notebook *notebook,
                                 struct arena *arena)
{
    struct inquiry inquiry = { facts, notebook, arena, { .pass_to_compare = -1 } };
    enum reply reply = try_to_reproduce(&inquiry);
    if (reply == NO && page_count(notebook_find(notebook, alone), RUNS_TO_REPRODUCE).failures)
        reply = try_causes_of_its_own(&inquiry);
    if (reply == NO)
        conclude_without_cause(&inquiry);
    put_checkers_first(&inquiry);
    return inquiry.step;
}
