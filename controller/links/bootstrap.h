/* Starting an agent on a host that may not have one. A shell script there looks for this version
 * of it, and asks for it over the same stream if it is missing. */
#pragma once

#include "proto/transport.h"

/* Finds the agents that can be sent: the one at `agent_path`, and any beside it whose name adds an
 * architecture, as in rrun-agent-aarch64. */
struct bootstrap *bootstrap_new(const char *agent_path, struct error *err);
/* The script. It ends by running `then`, in which "$agent" is the agent's path. So that any login
 * shell passes it on within single quotes, neither holds a quote of that kind, a backslash, an
 * exclamation mark or a line break.
 * It hashes the agents, so it is for a worker, and for one at a time. Gives NULL on failure. */
char *bootstrap_script(const struct bootstrap *bootstrap, const char *then, struct error *err);
/* Takes the script's stream, and gives one that starts where the script runs `then`. */
struct transport *bootstrap_wrap(struct bootstrap *bootstrap, struct transport *stream);
/* By clock_ms(); 0 if nothing was ever sent. */
uint64_t bootstrap_last_sent_ms(const struct bootstrap *bootstrap);
/* What else came on stdout, such as a login script's words, unless the script got to its end. */
const char *bootstrap_chatter(const struct bootstrap *bootstrap) NEVER_NULL;

void bootstrap_free(struct bootstrap *bootstrap);
