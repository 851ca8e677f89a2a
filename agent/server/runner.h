/* The runner as its server sees it: what it describes to controllers, and what the lab's requests
 * act on. The agent owns all of it. */
#pragma once

#include "agent/devices/installed.h"
#include "agent/jobs/isolation.h"
#include "agent/policy/policy.h"
#include "agent/policy/trust.h"

struct runner {
    const struct agent_config *config;
    const char *state_dir;
    const struct devices *devices;
    const struct installed_drivers *drivers;
    const struct isolation *isolation;
    struct queue *queue;
    struct policy *policy;
    struct trust *trust; /* NULL unless it serves TLS */
};
