/* The controllers that are connected: each one's Hello and Greeting, and the news that it gets. */
#pragma once

#include "agent/server/runner.h"
#include "agent/server/session.h"

struct connection_handlers {
    /* Comes before each new session. A failure closes its connection. */
    int (*admit_session)(void *context, struct error *err);
    loop_callback *on_closed;
    void *context;
};

struct connections {
    const struct runner *runner;
    uint64_t refused_count; /* of TLS handshakes, which the gate counts */
    struct watch *on_added; /* is run soon after each new connection; may be NULL */

    const struct session_services *services;
    struct connection_handlers handlers;
    TAILQ_HEAD(, connection) list;
    bool is_shut;
    /* A Hello has the runner's fingerprint, which reads files. One serves all who wait for it. */
    struct workers *lane;
    Rrun__Fingerprint *fingerprint;
    struct arena fingerprint_arena;
};

void connections_init(struct connections *connections, const struct runner *runner,
                      const struct session_services *services, struct connection_handlers handlers);
/* None may be open. Not for a running loop. Also takes a zeroed one. */
void connections_clear(struct connections *connections);

/* Takes the transport, which owns the peer's certificate. */
void connections_add(struct connections *connections, struct transport *transport, struct peer peer,
                     const char *origin);
bool connections_are_none(const struct connections *connections);
/* Closes them all, and any that come later, because the agent is stopping. */
void connections_shut(struct connections *connections);
/* Closes those whose certificate the runner no longer trusts. */
void connections_drop_distrusted(struct connections *connections);

/* After a new config, for a keeper to show to its later callers. */
void connections_say_hello(struct connections *connections);
/* Sends Availability to each user for whom that has changed. */
void connections_announce(struct connections *connections);
