/* The jobs of one call of rrun. A job is one Start to its Exit: it waits for its files and for a
 * share, runs in a sandbox, and sends its output and what it wrote. It lives on after that, or
 * after its caller has left, until its processes are gone and no worker reads it. */
#pragma once

#include "agent/demand/demand.h"
#include "agent/jit/jit.h"
#include "agent/jobs/company.h"
#include "agent/jobs/gpu_need.h"
#include "agent/jobs/isolation.h"
#include "agent/policy/policy.h"
#include "agent/records/records.h"
#include "agent/trees/trees.h"

/* What all jobs of an agent use. */
struct job_services {
    const struct agent_config *config;
    const struct isolation *isolation;
    struct queue *queue;
    struct policy *policy;
    struct layers *layers;
    struct records *records;
    struct gauge *gauge;
    struct peaks *peaks;
    /* Comes when a job is gone, or is only waiting for a process that survives SIGKILL. */
    loop_callback *on_job_over;
    void *context;

    size_t job_count;
    struct company company;
};

struct jobs {
    /* The owner sets these. */
    struct job_services *services;
    const struct caller *caller;
    const struct peer *peer;
    struct trees *trees;
    struct demand_session *demand;
    struct jit_call *jit;

    struct job *by_id;
};

/* Whether some job is left that is worth waiting for. */
bool jobs_are_running(const struct job_services *services);

int jobs_on_start(struct jobs *jobs, const struct frame *frame, struct error *err);
/* For SIGNAL, RESIZE, DEADLINE and CANCEL frames. Those for a job that has ended are ignored. */
int jobs_on_order(struct jobs *jobs, const struct frame *frame, struct error *err);
/* The tree is ready, or has failed. */
void jobs_on_tree_settled(struct jobs *jobs, const struct tree *tree);
/* Kills them all. Each keeps its share until its processes are gone. */
void jobs_abandon(struct jobs *jobs);
