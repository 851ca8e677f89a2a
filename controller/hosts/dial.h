/* Gets a byte stream to an agent: a TLS connection, or a socket to a child process. */
#pragma once

#include "controller/hosts/address.h"
#include "proto/transport.h"

/* Comes once, and never from within dial_start(). It takes the transport; without one, `err` says
 * why. */
typedef void dial_callback(void *context, struct transport *transport, const struct error *err);

struct dial *dial_start(const struct call *call, const struct address *address, dial_callback *done,
                        void *context);
/* Once the stream has ended: puts what the child said, if anything, in the place of `err`. */
void dial_explain(struct dial *dial, struct error *err);
/* The transport must have been freed. */
void dial_free(struct dial *dial);
