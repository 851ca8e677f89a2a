/* When an agent stops, and what signals do to it. To a daemon, SIGHUP is a new config, and the
 * first SIGTERM lets its running tests finish. Any other of those, and SIGINT, kills the tests and
 * stops the agent. */
#pragma once

#include "agent/server/connection.h"

struct lifecycle {
    /* The owner sets these. */
    const struct agent_config *config;
    const struct state *state;
    struct policy *policy;
    const struct job_services *jobs;
    struct connections *connections;
    loop_callback *on_reload;
    void *context;

    bool stopping, lost_state;
    struct watch signals[4], linger, stop_deadline;
};

void lifecycle_open(struct lifecycle *lifecycle);
void lifecycle_take_signals(struct lifecycle *lifecycle);
void lifecycle_close(struct lifecycle *lifecycle);

/* These are callbacks, whose context is the lifecycle. */

/* A keeper can hold an agent for days, so the agent stops, and makes way for a new one, once its
 * state folder is gone or a daemon has taken over the host. */
int lifecycle_admit_session(void *context, struct error *err);
void lifecycle_on_connection_closed(void *context);
/* Ends the loop if the agent is to stop and nothing is left to wait for. */
void lifecycle_check_finished(void *context);
