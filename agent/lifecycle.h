/* What signals do to an agent. To a daemon, SIGHUP is a new config, and the first SIGTERM lets its
 * running tests finish. Any other of those, and SIGINT, kills the tests and stops the agent. */
#pragma once

#include "agent/config.h"
#include "base/loop.h"

struct agent;

struct lifecycle {
    bool finishing, stopping, lost_state;
    struct watch signals[4], linger, stop_deadline;
    ARRAY(struct agent_config) old_configs; /* jobs borrow from them */
};

void lifecycle_open(struct agent *agent);
void lifecycle_close(struct lifecycle *lifecycle);

/* Drops every connection, and ends the loop once their tests are gone. */
void agent_stop(struct agent *agent);
/* For each new session. A keeper can hold an agent for days, so it stops, and makes way for a new
 * one, once its state folder is gone or a daemon has taken over the host. */
int agent_check_current(struct agent *agent, struct error *err);
void agent_on_job_gone(struct agent *agent);
/* To be called when a job turns out to be unkillable, or a connection has closed. */
void agent_check_finished(struct agent *agent);
