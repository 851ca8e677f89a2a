/* TLS 1.3 with a certificate on both sides. */
#pragma once

#include "proto/transport.h"

enum tls_role {
    TLS_RUNNER,
    TLS_USER
};

struct tls_context *tls_context_new(const char *identity_path, enum tls_role role,
                                    struct error *err);
void tls_context_free(struct tls_context *context);

/* Each takes a connected socket. The handshake happens within the first reads and writes. */
struct transport *tls_connect(struct tls_context *context, int socket_fd, const char *host_name);
struct transport *tls_accept(struct tls_context *context, int socket_fd);
