#include "controller/debug/campaign.h"

void campaign_stop(struct campaign *campaign)
{
    campaign->is_stopped = true;
    dispatch_cancel_all(campaign->attempts.dispatch);
    /* Whoever runs the loop for something else may want to give up too. */
    loop_quit();
}

void campaign_hold_if_behind(void *context)
{
    const struct campaign *campaign = context;
    dispatch_hold(campaign->attempts.dispatch, results_are_behind(campaign->results));
}

void campaign_add_result(struct campaign *campaign, struct attempt *attempt,
                         const struct outcome *outcome, const struct verdict *verdict,
                         struct result result)
{
    if (attempt)
        attempt_end(attempt, outcome, verdict);
    result.status = verdict->status;
    result.reason = *verdict->reason ? verdict->reason : NULL;
    attempts_add_result(&campaign->attempts, &result, &attempt, attempt != NULL);
}

void campaign_give_up(const struct campaign *campaign, const struct cell *cell, const char *reason)
{
    results_notice(campaign->results, "incomplete", "giving up%s%s: %s", cell->name ? " on " : "",
                   cell->name ? cell->name : "", reason);
}

static void on_answered(void *context)
{
    const struct campaign *campaign = context;
    if (campaign->on_answered)
        campaign->on_answered(campaign->context);
}

static void on_notice(void *context, const char *text)
{
    results_say(((const struct campaign *)context)->results, "%s", text);
}

static void on_signal(void *context, const char *reason)
{
    (void)reason;
    struct campaign *campaign = context;
    if (!campaign->is_stopped && campaign->results)
        results_notice(campaign->results, "stopped", "%s was interrupted", campaign->title);
    campaign->was_interrupted = true;
    campaign_stop(campaign);
}

static void on_limit(void *context)
{
    struct campaign *campaign = context;
    campaign->is_out_of_time = !campaign->is_stopped;
    campaign_stop(campaign);
}

void campaign_open(struct campaign *campaign, struct addresses *addresses,
                   const struct pool_settings *pool, struct planner *planner)
{
    struct dispatch_settings settings = { .on_answered = on_answered,
                                          .on_notice = campaign->results ? on_notice : NULL,
                                          .context = campaign };
    campaign->attempts =
        (struct attempts){ dispatch_new(addresses, pool, planner, &settings), campaign->results };
    if (campaign->results)
        results_on_caught_up(campaign->results, campaign_hold_if_behind, campaign);
    campaign->stops = (struct stops){ on_signal, campaign };
    stops_start(&campaign->stops);
    watch_init_timer(&campaign->limit, on_limit, campaign);
    if (campaign->limit_ms)
        watch_after(&campaign->limit, campaign->limit_ms);
}

void campaign_close(struct campaign *campaign)
{
    stops_clear(&campaign->stops);
    watch_clear(&campaign->limit);
    if (campaign->results)
        results_on_caught_up(campaign->results, NULL, NULL);
    dispatch_free(campaign->attempts.dispatch);
}
