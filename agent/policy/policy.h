/* The runner as a part of a shared lab: its users, what is out of service for whom, and what it
 * learns from each job. It makes the rules of the queue. */
#pragma once

#include "agent/policy/accounts.h"
#include "agent/policy/health.h"
#include "agent/policy/meter.h"
#include "proto/ending.h"

struct policy {
    struct accounts accounts;
    struct outages outages;
    struct health health;
    struct meter *meter;  /* NULL unless it is a daemon */
    struct workers *lane; /* one thread, for the files that outlive a daemon */
    uint64_t ending_counts[ENDING_NO_VERDICT + 1];

    struct queue *queue;
    unsigned stuck_count;
    loop_callback *on_outages_changed;
    void *context;
};

/* The queue must be made with these, before policy_open(). */
struct queue_rules policy_queue_rules(struct policy *policy);
/* `on_outages_changed` comes before the waiting jobs that a change ends hear of it. */
int policy_open(struct policy *policy, const struct agent_config *config, const char *state_dir,
                struct queue *queue, loop_callback *on_outages_changed, void *context,
                struct error *err);
/* Also takes a zeroed one. */
void policy_close(struct policy *policy);

/* After a new config: has every device checked again. */
void policy_review(struct policy *policy);
/* Takes no more jobs, because the agent is about to stop. */
void policy_stop_admitting(struct policy *policy);
bool policy_is_stopping(const struct policy *policy);

/* For a job that was granted. `is_stuck` says that a process survived SIGKILL. After this call, the
 * ticket's `disturbed` and `had_company` are final. */
void policy_on_job_ended(struct policy *policy, struct ticket *ticket, enum ending_kind ending,
                         bool is_stuck);
