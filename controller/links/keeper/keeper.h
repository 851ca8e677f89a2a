/* Keepers hold connections open between calls. A keeper is one process with one connection to one
 * agent. To its callers it looks like that agent; to the agent, each caller is a session. */
#pragma once

#include "controller/links/address.h"
#include "proto/link.h"

/* A frame type that no agent sees. From a caller, its id says for how many ms the connection should
 * outlive the call. From the keeper, it holds a note for --verbose. */
enum {
    KEEPER_FRAME = 0
};

/* Whether this call should share its connection to the address. */
bool keeper_is_wanted(const struct address *address);
/* Gives a socket to the keeper that fits the call, which is started if there is none; or -1. */
int keeper_connect(const struct address *address, struct error *err);
/* The same, but it starts none, and gives -1 if none is wanted. */
int keeper_find(const struct address *address);
/* For a keeper that does not answer: has the next keeper_connect() start another. */
void keeper_give_up(const struct address *address, int socket_fd);

struct keeper_pids {
    ARRAY(pid_t) list;
};
/* Adds the process of each of the user's keepers. With `unlist`, no later call finds them. */
void keeper_find_all(const char *home, bool unlist, struct keeper_pids *ret);

/* The keeper itself. It takes the listening socket, and returns once it has been idle long enough.
 * SIGHUP makes it take no new callers, and SIGTERM ends it at once. It first leaves its
 * parent by a fork, so the process must not have started a thread or the loop. */
int keeper_serve(const struct address *address, int listen_fd, struct error *err);
