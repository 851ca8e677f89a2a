/* The options of a slurm: address. Nothing here runs Slurm. */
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
