#include "agent/policy/policy.h"

#include "base/clock.h"

/* If unkillable processes hold every slot, waiting for one is hopeless. */
static void count_stuck_jobs(struct policy *policy)
{
    const struct slots *slots = &policy->queue->slots;
    struct holds *holds = &policy->outages.holds;
    unsigned count = queue_count_stuck(policy->queue);
    if (count == policy->stuck_count)
        return;
    policy->stuck_count = count;
    struct hold hold = { RRUN__OUTAGE__KIND__QUARANTINED, WHOLE_HOST, .transient = true };
    if (count >= slots->total || (count && slots->host_taken))
        holds_put(holds, hold, NULL, "processes that survived SIGKILL hold all of its slots");
    else
        holds_lift(holds, hold.kind, hold.device);
    outages_announce(&policy->outages);
}

static device_set before_pass(void *context)
{
    struct policy *policy = context;
    if (policy->stuck_count)
        count_stuck_jobs(policy);
    meter_on_queue_changed(policy->meter);
    return health_advance(&policy->health);
}

static bool admits(void *context, const struct ticket *ticket, device_set *ret_closed,
                   struct error *why)
{
    const struct policy *policy = context;
    return holds_admit(&policy->outages.holds, ticket->turn.user->name, &ticket->claim, ret_closed,
                       why);
}

struct queue_rules policy_queue_rules(struct policy *policy)
{
    return (struct queue_rules){ admits, before_pass, policy };
}

static void on_change(void *context)
{
    struct policy *policy = context;
    meter_on_holds_changed(policy->meter);
    policy->on_outages_changed(policy->context);
    queue_reconsider(policy->queue);
}

int policy_open(struct policy *policy, const struct agent_config *config, const char *state_dir,
                struct queue *queue, loop_callback *on_outages_changed, void *context,
                struct error *err)
{
    *policy = (struct policy){ .lane = workers_new(1),
                               .queue = queue,
                               .on_outages_changed = on_outages_changed,
                               .context = context };
    if (outages_open(&policy->outages, config, state_dir, queue->devices, policy->lane, on_change,
                     policy, err) < 0)
        return -1;
    if (config->is_daemon)
        policy->meter = meter_new(state_dir, queue, &policy->outages.holds);
    health_open(&policy->health, config, queue->devices, queue, &policy->outages);
    health_review(&policy->health);
    outages_announce(&policy->outages);
    return 0;
}

void policy_close(struct policy *policy)
{
    workers_free(policy->lane);
    meter_free(policy->meter);
    policy->meter = NULL;
    health_close(&policy->health);
    outages_close(&policy->outages);
    accounts_clear(&policy->accounts);
}

void policy_review(struct policy *policy)
{
    health_review(&policy->health);
    outages_commit(&policy->outages);
}

void policy_stop_admitting(struct policy *policy)
{
    holds_put(&policy->outages.holds,
              (struct hold){ RRUN__OUTAGE__KIND__STOPPING, WHOLE_HOST, .transient = true }, NULL,
              NULL);
    outages_commit(&policy->outages);
}

bool policy_is_stopping(const struct policy *policy)
{
    return holds_find(&policy->outages.holds, RRUN__OUTAGE__KIND__STOPPING, WHOLE_HOST) != NULL;
}

void policy_on_job_ended(struct policy *policy, struct ticket *ticket, enum ending_kind ending,
                         bool is_stuck)
{
    struct account *account = accounts_get(&policy->accounts, ticket->turn.user->name);
    account->job_count++;
    account->busy_ms += clock_ms() - ticket->state_since_ms;
    meter_count(policy->meter, ticket);
    policy->ending_counts[ending]++;
    ticket->stuck = is_stuck;
    health_on_job_ended(&policy->health, ticket, ending == ENDING_TIMED_OUT);
    if (is_stuck)
        count_stuck_jobs(policy);
}
