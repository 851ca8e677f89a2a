/* Judges a Start, and turns it into what the sandbox takes. */
#pragma once

#include "agent/agent.h"
#include "agent/files/tree.h"

struct request {
    const Rrun__Start *start;
    struct arena arena; /* holds `start` too */
    struct environment environment;
    const char *program;
    struct sandbox_limits limits;
    struct claim claim;
};

/* All that can be decided before the job waits for files or a share. */
int request_admit(struct request *request, struct agent *agent, Rrun__Exit__Outcome *ret_outcome,
                  struct error *err);
/* `held` are the devices that the job was granted. The caller clears the spec, even on failure. */
int request_to_spec(struct request *request, const struct tree *tree, device_set held,
                    struct sandbox_spec *ret, struct error *err);
void request_clear(struct request *request);
void spec_clear(struct sandbox_spec *spec);
