/* A listening socket, and the limit on visitors who have not yet shown what they want. */
#pragma once

#include "base/error.h"
#include "base/loop.h"

#include <netinet/in.h>
#include <sys/queue.h>

struct socket_name {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

/* An accepted connection. The listener drops it after a while, or to make room for another. */
struct visitor {
    struct listener *listener;
    int fd;
    struct socket_name name;
    void *state; /* the owner's */
    struct watch readable, writable, deadline;
    TAILQ_ENTRY(visitor) in_listener;
};

struct listener_handlers {
    /* When it arrives, and whenever it can be read, or written while `writable` is started. */
    void (*on_turn)(struct visitor *visitor);
    /* Frees `state`. May be NULL. */
    void (*on_leave)(struct visitor *visitor);
};

struct listener {
    const struct listener_handlers *handlers;
    void *context;
    int fd;
    struct watch readable, retry;
    TAILQ_HEAD(, visitor) visitors;
    size_t visitor_count;
};

/* `address` is ADDR[:PORT], in numbers. Gives NULL on failure. */
struct listener *listener_on_port(const char *address, int default_port,
                                  const struct listener_handlers *handlers, void *context,
                                  struct error *err);
/* Takes a socket that listens already. */
struct listener *listener_new(int fd, const struct listener_handlers *handlers, void *context);
void listener_free(struct listener *listener);
struct socket_name listener_name(const struct listener *listener);

/* Closes its descriptor, unless the owner has taken that. */
void visitor_free(struct visitor *visitor);

/* How many connections one user, or all strangers, may have: `most`, or a quarter of the
 * descriptors if that is less. Other users and running tests need the rest. */
size_t listener_fair_share(size_t most);
