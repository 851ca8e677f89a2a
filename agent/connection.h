/* One controller's stream: the greeting, and the sessions that it carries. */
#pragma once

#include "agent/agent.h"

struct connection {
    struct agent *agent;
    struct link *link;
    struct flows flows;
    struct session *sessions;
    struct peer peer;
    char *name;              /* for the log */
    struct digest announced; /* of the last Availability that it was sent */
    bool greeted;
    struct watch greeting_deadline;
    TAILQ_ENTRY(connection) in_agent;
};

/* Takes the transport, which owns the peer's certificate. The agent owns the connection. */
void connection_open(struct agent *agent, struct transport *transport, struct peer peer,
                     const char *origin);
/* `reason`, if any, is told to the controller. */
void connection_close(struct connection *connection, const char *reason);
/* At the start, and again after a new config, for a keeper to show to its later callers. */
void connection_say_hello(struct connection *connection);
/* Sends Availability, if that has changed for this user. */
void connection_announce(struct connection *connection);

static inline struct connection *connection_of(const struct session *session)
{
    return (struct connection *)((char *)session->flows - offsetof(struct connection, flows));
}
