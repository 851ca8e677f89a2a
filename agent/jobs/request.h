/* Judges a Start, and turns it into what the sandbox takes. */
#pragma once

#include "agent/jobs/isolation.h"
#include "agent/queue/slots.h"
#include "agent/trees/tree.h"

/* What Start.needs may name. Ends with NULL. */
extern const char *const request_abilities[];

struct request {
    /* The owner sets these three. */
    const Rrun__Start *start;
    const struct isolation *isolation;
    const struct devices *devices;

    struct arena arena; /* holds `start` too */
    struct environment environment;
    const char *program;
    struct sandbox_limits limits;
    struct claim claim;
};

/* All that can be decided before the job waits for files or a share. The request keeps nothing of
 * `config`, which a reload may replace. */
int request_admit(struct request *request, const struct agent_config *config,
                  Rrun__Exit__Outcome *ret_outcome, struct error *err);
/* `held` are the devices that the job was granted. The caller clears the spec, even on failure. */
int request_to_spec(struct request *request, const struct tree *tree, device_set held,
                    struct sandbox_spec *ret, struct error *err);
void request_clear(struct request *request);
void spec_clear(struct sandbox_spec *spec);
