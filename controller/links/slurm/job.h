/* What `scontrol --details show job` prints. Nothing here runs Slurm. */
#pragma once

#include "base/memory.h"

/* Nodes on which a job holds the same. */
struct slurm_grant {
    char *nodes; /* as in "gpu[1-4,7]" */
    unsigned cpus, gpus;
};

struct slurm_job {
    bool runs;
    bool has_uneven_gpus; /* they were not asked for by the node */
    ARRAY(struct slurm_grant) grants;
};

void slurm_job_parse(const char *text, const char *id, struct slurm_job *ret);
void slurm_job_clear(struct slurm_job *job);
#define auto_slurm_job __attribute__((cleanup(slurm_job_clear)))
