/* What a job needs of a GPU's memory before it runs, and what is learned and told once it has. */
#pragma once

#include "agent/jobs/gauge.h"
#include "agent/jobs/peaks.h"

struct gpu_need {
    bool is_learned; /* it may share a device that is measured; then `command` is set */
    struct digest command;
    struct reading reading;
};

/* Sets the memory of the ticket's claim, before that joins the queue. */
void gpu_need_expect(struct gpu_need *need, const Rrun__Start *start, struct ticket *ticket,
                     const struct devices *devices, struct peaks *peaks);
/* For a job that has run and whose reading is final. Adds the figures and any notes to its Exit. */
void gpu_need_conclude(const struct gpu_need *need, const Rrun__Start *start,
                       const struct ticket *ticket, const struct devices *devices,
                       struct peaks *peaks, Rrun__Exit *exit, struct arena *arena);
