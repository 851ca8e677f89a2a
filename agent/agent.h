/* One running agent: it owns the floors and wires them together. */
#pragma once

#include "agent/server/connection.h"

/* Gives NULL on failure. `config` stays the caller's, and a reload replaces its content. `trust`
 * is NULL for an agent that serves no TLS. */
struct agent *agent_new(struct agent_config *config, struct trust *trust, struct error *err);
void agent_free(struct agent *agent);

/* The way in for controllers. */
struct connections *agent_connections(struct agent *agent);
/* From now on, signals stop or reload the agent; see lifecycle.h. */
void agent_take_signals(struct agent *agent);
/* Runs the loop until the agent stops. A daemon fails if its state folder was removed. */
int agent_run(struct agent *agent, struct error *err);
