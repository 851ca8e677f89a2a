/* The two ways to reach an agent. Each runs until the agent stops. */
#pragma once

#include "agent/agent.h"

int serve_tls(struct agent *agent, struct error *err);
int serve_stdio(struct agent *agent, struct error *err);
