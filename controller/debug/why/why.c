#include "controller/debug/why/why.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "controller/debug/campaign.h"
#include "controller/debug/why/wording.h"

#include <stdlib.h>

enum {
    OPEN_INQUIRIES_MAX = 16,
    /* Longer than a search usually takes, and short against the limit. */
    TURN_MS = 20000
};

struct open_inquiry {
    struct dossier *dossier;
    struct inquiry_step step;
    struct arena step_arena;
    bool is_current; /* no stage has ended since `step` was made */
    uint64_t spent_ms;
};

/* A running stage, with what must outlive it. */
struct performance {
    struct stage *stage;
    struct open_inquiry *inquiry;
    struct inputs *inputs; /* may be NULL */
    uint64_t started_ms;
    struct arena arena;
};

struct why {
    const struct why_settings *settings;
    struct why_sources sources;
    struct campaign campaign;
    bool has_answers;
    const struct why_targets *targets;
    size_t begun, explained;
    ARRAY(struct open_inquiry *) open; /* in the order of their turns */
    ARRAY(struct performance *) running;
};

static void show_progress(const struct why *why)
{
    if (!why->settings->results)
        return;
    auto_free char *text =
        xformat("looking into failures: %zu of %zu", why->explained, why->targets->list.count);
    results_set_activity(why->settings->results, text);
}

static bool is_running(const struct why *why, const struct open_inquiry *inquiry)
{
    array_each(each, &why->running)
        if ((*each)->inquiry == inquiry)
            return true;
    return false;
}

/* A test that had to wait for one of the host's slots would miss its neighbours. */
static bool is_free(const struct why *why, const struct dossier *dossier,
                    struct experiment experiment)
{
    struct placement place = dossier_place(dossier, experiment);
    size_t taken = 0;
    array_each(each, &why->running) {
        if (stage_holds((*each)->stage, &place))
            return false;
        taken += stage_count_slots((*each)->stage, place.host);
    }
    struct host_view host = why_sources_host(&why->sources, place.host);
    size_t wanted =
        1 + (experiment.kind == EXPERIMENT_BESIDE ? experiment_count_taken(experiment) : 0);
    return !taken || !host.site_count || taken + wanted <= host.sites->hello->slots;
}

static void tell_runs(const struct why *why, const struct dossier *dossier)
{
    auto_free char *text = wording_show_runs(dossier);
    if (why->settings->results)
        results_say(why->settings->results, "%s", text);
    else
        say("%s", text);
}

static void end_finished_stages(struct why *why)
{
    size_t kept = 0;
    array_each(each, &why->running) {
        struct performance *performance = *each;
        if (!stage_is_over(performance->stage)) {
            why->running.items[kept++] = performance;
            continue;
        }
        performance->inquiry->is_current = false;
        performance->inquiry->spent_ms += clock_ms() - performance->started_ms;
        if (why->settings->pool.verbose)
            tell_runs(why, performance->inquiry->dossier);
        stage_free(performance->stage);
        if (performance->inputs)
            inputs_release(performance->inputs);
        arena_clear(&performance->arena);
        free(performance);
    }
    why->running.count = kept;
}

static void reason(const struct why *why, struct open_inquiry *inquiry)
{
    struct dossier *dossier = inquiry->dossier;
    while (!inquiry->is_current && !dossier->trouble) {
        arena_clear(&inquiry->step_arena);
        inquiry->step = inquiry_next(&dossier->facts, &dossier->notebook, &inquiry->step_arena);
        inquiry->is_current = inquiry->step.pass_to_compare < 0 || why->campaign.is_stopped;
        if (!inquiry->is_current)
            dossier_compare(dossier, (unsigned)inquiry->step.pass_to_compare);
        /* A comparison that was cut short says nothing. */
        inquiry->is_current |= why->campaign.is_stopped;
    }
}

static void start_stage(struct why *why, struct open_inquiry *inquiry, struct want want)
{
    struct dossier *dossier = inquiry->dossier;
    struct performance *performance = xalloc(sizeof *performance);
    struct cast cast;
    if (!dossier_cast(dossier, want.experiment, &cast, &performance->inputs, &performance->arena)) {
        inquiry->is_current = false;
        arena_clear(&performance->arena);
        free(performance);
        return;
    }
    performance->inquiry = inquiry;
    performance->started_ms = clock_ms();
    performance->stage =
        stage_start(why->campaign.attempts.dispatch, &cast, want, &dossier->notebook);
    array_push(&why->running, performance);
}

static bool needs_more(const struct open_inquiry *inquiry)
{
    return !inquiry->dossier->trouble &&
           (inquiry->step.want_count || inquiry->step.pass_to_compare >= 0);
}

static void start_wanted_stages(struct why *why, struct open_inquiry *inquiry)
{
    const struct dossier *dossier = inquiry->dossier;
    do {
        reason(why, inquiry);
        for (size_t i = 0; i < inquiry->step.want_count && !why->campaign.is_stopped; i++) {
            struct want want = inquiry->step.wants[i];
            const struct page *page = notebook_find(&dossier->notebook, want.experiment);
            if (!(page && (page->trouble || want_is_met(want, page))) &&
                is_free(why, dossier, want.experiment))
                start_stage(why, inquiry, want);
        }
    } while (!inquiry->is_current && !dossier->trouble);
}

static void close_inquiry(struct why *why, struct open_inquiry *inquiry)
{
    const struct campaign *campaign = &why->campaign;
    auto_free char *stop =
        !campaign->is_stopped || !(needs_more(inquiry) || inquiry->dossier->trouble) ? NULL
        : campaign->is_out_of_time
            ? xformat("the limit of %s ran out", units_show_time(campaign->limit_ms).text)
            : xstrdup("rrun was interrupted");
    why->settings->on_explained(
        why->sources.context,
        wording_make_event(inquiry->dossier, &inquiry->step.explanation, stop));
    why->explained++;
    show_progress(why);
    dossier_free(inquiry->dossier);
    arena_clear(&inquiry->step_arena);
    free(inquiry);
}

static void open_next(struct why *why)
{
    struct open_inquiry *inquiry = xalloc(sizeof *inquiry);
    inquiry->dossier = dossier_open(&why->sources, &why->targets->list.items[why->begun++]);
    array_push(&why->open, inquiry);
}

/* Each keeps its device for a turn, so that some end before the limit and none takes all of it. */
static int by_turn(const void *a, const void *b)
{
    const struct open_inquiry *left = *(struct open_inquiry *const *)a,
                              *right = *(struct open_inquiry *const *)b;
    uint64_t left_turns = left->spent_ms / TURN_MS, right_turns = right->spent_ms / TURN_MS;
    if (left_turns != right_turns)
        return left_turns < right_turns ? -1 : 1;
    return left->dossier->target < right->dossier->target ? -1 : 1;
}

/* Gives whether an inquiry has ended, which makes room for another. */
static bool advance(struct why *why)
{
    end_finished_stages(why);
    array_sort(&why->open, by_turn);
    size_t kept = 0, before = why->open.count;
    array_each(each, &why->open) {
        start_wanted_stages(why, *each);
        if (is_running(why, *each) || (needs_more(*each) && !why->campaign.is_stopped))
            why->open.items[kept++] = *each;
        else
            close_inquiry(why, *each);
    }
    why->open.count = kept;
    return kept < before;
}

/* The loop also runs while a record is asked for, so a stage may end at any time. */
static bool must_wait(const struct why *why)
{
    array_each(each, &why->running)
        if (stage_is_over((*each)->stage))
            return false;
    return why->running.count;
}

static void on_answered(void *context)
{
    ((struct why *)context)->has_answers = true;
}

size_t why_run(const struct why_settings *settings, struct addresses *addresses,
               const struct why_targets *targets)
{
    struct why why = { settings, settings->sources, .targets = targets };
    why.campaign = (struct campaign){ "the search for causes", settings->results,
                                      settings->limit_ms, on_answered, &why };
    /* Experiments choose their own company. */
    struct pool_settings pool = settings->pool;
    pool.exclusive = false;
    pool.jobs = 0;
    campaign_open(&why.campaign, addresses, &pool, settings->sources.reruns.planner);
    struct dispatch *dispatch = why.sources.reruns.dispatch = why.campaign.attempts.dispatch;
    why.sources.is_stopped = &why.campaign.is_stopped;
    show_progress(&why);
    while (!why.has_answers && !why.campaign.is_stopped)
        dispatch_run(dispatch);
    for (;;) {
        bool opens = why.begun < targets->list.count && why.open.count < OPEN_INQUIRIES_MAX &&
                     (!why.campaign.is_stopped || !why.begun);
        if (opens)
            open_next(&why);
        else if (!why.open.count)
            break;
        if (!advance(&why) && !opens && must_wait(&why))
            dispatch_run(dispatch);
    }
    campaign_close(&why.campaign);
    if (settings->results)
        results_set_activity(settings->results, NULL);
    free(why.open.items);
    free(why.running.items);
    return targets->list.count - why.begun;
}
