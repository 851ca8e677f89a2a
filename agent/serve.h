/* The two ways to reach an agent. Each runs until the agent stops. */
#pragma once

#include "agent/config/config.h"

int serve_tls(struct agent_config *config, struct error *err);
int serve_stdio(struct agent_config *config, struct error *err);
