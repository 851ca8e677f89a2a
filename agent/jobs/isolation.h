/* What this runner's sandboxes show and hide, and which levels of isolation it offers. */
#pragma once

#include "agent/config/state.h"
#include "agent/devices/device.h"
#include "proto/message.h"
#include "sandbox/sandbox.h"

struct isolation {
    struct sandbox_config sandbox;
    struct sandbox_factory *factory;
    char *fault; /* why the full sandbox cannot be had, or NULL */
};

/* The caller has chosen the sandbox's user. */
void isolation_open(struct isolation *isolation, const struct agent_config *config,
                    struct state *state, const struct devices *devices);
/* Also takes one that was never opened. */
void isolation_close(struct isolation *isolation);

/* Fails unless a job can have, and may have, the isolation that it asks for. */
int isolation_check(const struct isolation *isolation, const struct agent_config *config,
                    const Rrun__Start *start, struct error *err);
/* Says in a job's Exit what isolation it had. */
void isolation_describe(const struct isolation *isolation, const Rrun__Start *start,
                        Rrun__Exit *exit, struct arena *arena);
/* Whether there is the full sandbox, or a weaker level that jobs may ask for. */
bool isolation_can_serve(const struct isolation *isolation, const struct agent_config *config);
/* Whether tests see the runner's file at that path. */
bool isolation_shows(const struct isolation *isolation, const char *path);
