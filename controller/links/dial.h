/* Gets a byte stream to an agent: a TLS connection, or a socket to a child process. */
#pragma once

#include "controller/links/address.h"
#include "proto/transport.h"

/* Comes once, and never from within dial_start(). It takes the transport; without one, `err` says
 * why. */
typedef void dial_callback(void *context, struct transport *transport, const struct error *err);

struct dial *dial_start(const struct address *address, dial_callback *done, void *context);
/* Until when, by clock_ms(), a question to the user or an upload excuses the agent's silence. */
uint64_t dial_excused_until_ms(const struct dial *dial);
/* The end of what the child has written to stderr since this was last called. */
char *dial_take_said(struct dial *dial) NEVER_NULL;
/* Once the stream has ended: adds what the child said, and the next step where that is known. */
void dial_explain(struct dial *dial, bool agent_answered, struct error *err);
/* The transport must not be used any more, but may be freed later. */
void dial_free(struct dial *dial);
