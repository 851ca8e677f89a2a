/* Opens a TCP connection without blocking the loop, not even to look a name up. */
#pragma once

#include "proto/endpoint.h"

/* Comes once, and never from within tcp_connect(). It takes the socket, which is -1 on failure. */
typedef void tcp_callback(void *context, int socket_fd, const struct error *err);

struct tcp_attempt *tcp_connect(const struct endpoint *endpoint, tcp_callback *done, void *context);
void tcp_attempt_free(struct tcp_attempt *attempt);
