/* The daemon's door for certificates. It lets users in, and puts them out when they are revoked. */
#pragma once

#include "agent/access/listener.h"

struct agent;

/* Uses agent->tls. Gives NULL on failure. */
struct tls_gate *tls_gate_new(struct agent *agent, struct error *err);
void tls_gate_free(struct tls_gate *gate);
struct socket_name tls_gate_name(const struct tls_gate *gate);

/* Reads the identity and the revocation lists again. */
void tls_gate_reload(struct tls_gate *gate);
/* A list that a controller has brought. It is kept in the state folder. */
int tls_gate_take_revoked(struct tls_gate *gate, const char *pem, struct error *err);
