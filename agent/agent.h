/* Everything that one running agent owns. */
#pragma once

#include "agent/devices/opencl.h"
#include "agent/files/layer.h"
#include "agent/files/transfer.h"
#include "agent/jobs/queue.h"
#include "agent/state.h"
#include "sandbox/sandbox.h"

struct agent {
    struct agent_config config;
    bool is_daemon; /* it serves others, so jobs may loosen only what the config allows */
    struct state state;
    struct store store;
    struct layers layers;
    struct transfers transfers;
    struct devices devices;
    struct cpu_driver cpu_driver;
    struct queue queue;
    struct sandbox_config sandbox;
    struct sandbox_factory *factory;
    char *isolation_fault;

    TAILQ_HEAD(, connection) connections;
    size_t job_count;
    bool stopping;
    struct watch signals[4], stop_deadline;
};

/* The caller has loaded the config. */
int agent_open(struct agent *agent, struct error *err);
void agent_close(struct agent *agent);
/* Drops every connection, and ends the loop once their tests are gone. */
void agent_stop(struct agent *agent);
void agent_on_job_gone(struct agent *agent);

/* What Start.needs may name. Ends with NULL. */
extern const char *const agent_abilities[];
Rrun__Hello *agent_describe(const struct agent *agent, struct arena *arena);
