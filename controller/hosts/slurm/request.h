/* The options of a slurm: address, and what Slurm prints about a job. Nothing here runs Slurm. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

struct slurm_request {
    struct strings for_allocation, for_steps;
    char *job;   /* of --jobid, or NULL */
    char *nodes; /* of --nodelist, or NULL */
};

int slurm_request_parse(const char *options, struct slurm_request *ret, struct error *err);
void slurm_request_clear(struct slurm_request *request);

/* Nodes on which a job holds the same. */
struct slurm_grant {
    char *nodes; /* as in "gpu[1-4,7]" */
    unsigned cpus, gpus;
};

/* Gives false unless this is such a line of `scontrol --details show job`. The caller
 * frees `nodes`. */
bool slurm_grant_parse(const char *line, struct slurm_grant *ret);
