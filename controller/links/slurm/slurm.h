/* Slurm hosts: one allocation, and in it one job step with an agent for each node. An allocation
 * lasts until the process ends, so every part of a command finds the same nodes. */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "controller/links/settings.h"

struct slurm_node {
    char *name;          /* Slurm's */
    char *text;          /* an address that asks for this node again */
    struct strings srun; /* the words that start a program there */
};

struct slurm_nodes {
    ARRAY(struct slurm_node) list;
};

/* For `slurm:OPTIONS`. It blocks until Slurm grants an allocation, unless there is one already.
 * err->code is EHOSTUNREACH if it is Slurm that failed or refused. */
const struct slurm_nodes *slurm_nodes_of(const struct link_settings *settings, const char *options,
                                         struct error *err);
/* Among the allocations so far, by name or by text. */
const struct slurm_node *slurm_find_node(const char *name);

/* What a node runs for bootstrap_script(). Some builds of Slurm give a task a terminal for its
 * output, which the agent refuses. */
#define SLURM_START_AGENT                                                                          \
    "\"$agent\" stdio --slots=$SLURM_CPUS_ON_NODE --granted=${SLURM_STEP_GPUS:-none} | cat"

/* Adds the names of a surrounding job's variables, which srun would take as options. */
void slurm_list_job_variables(struct strings *names);
