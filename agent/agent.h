/* Everything that one running agent owns. */
#pragma once

#include "agent/access/tls_gate.h"
#include "agent/devices/opencl.h"
#include "agent/files/layer.h"
#include "agent/files/transfer.h"
#include "agent/lab/lab.h"
#include "agent/lifecycle.h"
#include "agent/state.h"
#include "proto/tls.h"
#include "sandbox/sandbox.h"

struct agent {
    struct agent_config config;
    bool is_daemon; /* it serves others, so jobs may loosen only what the config allows */
    struct state state;
    struct store store;
    struct layers layers;
    struct transfers transfers;
    struct mount *mount; /* serves files on demand */
    struct devices devices;
    struct cpu_driver cpu_driver;
    struct queue queue;
    struct lab lab;
    struct evidence *evidence;
    struct sandbox_config sandbox;
    struct sandbox_factory *factory;
    char *isolation_fault;

    TAILQ_HEAD(, connection) connections;
    size_t job_count;
    struct lifecycle lifecycle;
    struct tls_context *tls; /* these two are a daemon's */
    struct tls_gate *tls_gate;
};

/* The caller has loaded the config. */
int agent_open(struct agent *agent, struct error *err);
void agent_close(struct agent *agent);
/* After a reload. Adds what only a restart can change to `deferred`. */
void agent_take_config(struct agent *agent, struct strings *deferred);

/* What Start.needs may name. Ends with NULL. */
extern const char *const agent_abilities[];
Rrun__Hello *agent_describe(const struct agent *agent, const struct peer *peer,
                            struct arena *arena);
