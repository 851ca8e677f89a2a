/* The daemon's door for certificates: a TCP port, and the handshake that says who has come. */
#pragma once

#include "agent/server/connection.h"
#include "agent/server/listener.h"

/* Gives NULL on failure. */
struct tls_gate *tls_gate_new(struct connections *connections, struct error *err);
/* Takes NULL. */
void tls_gate_free(struct tls_gate *gate);
struct socket_name tls_gate_name(const struct tls_gate *gate);
