/* One connection to one agent, from dialling until it is lost. */
#pragma once

#include "base/loop.h"
#include "controller/links/address.h"
#include "proto/flow.h"

/* None is called from within a runner_link_ function. */
struct runner_link_handlers {
    void (*on_ready)(void *context); /* `hello` is set from now on */
    /* For all but streams and their credit, which go to `flows`. An error ends the connection. */
    int (*on_frame)(void *context, const struct frame *frame, struct error *err);
    /* The last call. The owner frees its streams, and then closes the link, in it or later. The
     * error does not name the host. */
    void (*on_lost)(void *context, const struct error *err);
    /* Only for a keeper, which has no streams of its own: on_frame then gets every frame. */
    void (*on_room)(void *context);
};

struct runner_link {
    const struct address *address;
    const Rrun__Hello *hello;
    struct flows flows;

    const struct runner_link_handlers *handlers;
    void *context;
    struct dial *dial; /* NULL if the link leads to a keeper */
    int found_fd;      /* a socket to the keeper, until there is a link on it */
    int keeper_fd;     /* the same from then on; the link owns it */
    unsigned keeper_tries, login_tries;
    char *notes; /* what a child said on the way, for --verbose */
    struct watch begin, deadline;
    struct arena arena;
};

/* The address must outlive the link. */
struct runner_link *runner_link_open(const struct address *address,
                                     const struct runner_link_handlers *handlers, void *context);
void runner_link_close(struct runner_link *link);

static inline void runner_link_send(const struct runner_link *link, uint32_t id, void *message)
{
    link_send(link->flows.link, 0, id, message);
}

static inline struct flow_key runner_link_key(uint32_t id, Rrun__Frame type)
{
    return (struct flow_key){ 0, id, type };
}
