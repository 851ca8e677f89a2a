/* Network, IPC and user namespaces take long to make and to tear down. Few tests use the first two,
 * and none has the right to change the third. So an init whose test left them untouched hands them
 * to a later one. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    SPARE_NETWORK,
    SPARE_TRAFFIC, /* the network's counters */
    SPARE_SOCKETS,
    SPARE_USER,
    SPARE_IPC,
    SPARE_QUEUES, /* the IPC namespace's folder of POSIX message queues */
    SPARE_FDS
};

/* The spare ones wait as descriptors in flight on a pair of sockets, which all inits inherit. */
struct spares {
    int sockets[2];
    bool may_return;
    int held[SPARE_FDS];
};

/* For the spawner. `test_uid` is the user that tests will be. */
int spares_open(struct spares *spares, unsigned test_uid, struct error *err);
/* Moves this process into a private IPC namespace and, unless it keeps the runner's, network. */
int spares_enter(struct spares *spares, bool keeps_network, struct error *err);
/* Moves it into a user namespace, after that. `processes_max` is the test's limit, or 0. */
int spares_enter_user(struct spares *spares, uint64_t processes_max, struct error *err);
/* Call it once all of the test's processes are gone. */
void spares_return(const struct spares *spares);
