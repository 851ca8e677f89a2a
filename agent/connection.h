/* One controller's stream: the greeting, and the sessions that it carries. */
#pragma once

#include "agent/agent.h"

struct connection {
    struct agent *agent;
    struct link *link;
    struct flows flows;
    struct session *sessions;
    char *peer; /* for the log */
    bool greeted;
    struct watch greeting_deadline;
    TAILQ_ENTRY(connection) in_agent;
};

/* Takes the transport. The agent owns the connection. */
void connection_open(struct agent *agent, struct transport *transport, const char *peer);
/* `reason`, if any, is told to the controller. */
void connection_close(struct connection *connection, const char *reason);
