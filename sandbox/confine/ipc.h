/* A test's own System V IPC, without a namespace. The init makes each object with no key, keeps the
 * keys itself, and removes the objects when the test is gone. */
#pragma once

#include "sandbox/confine/verdict.h"
#include "sandbox/filter.h"

#include <sys/ipc.h>

struct ipc_object {
    int kind; /* the number of the call that made it */
    int id;
    key_t key;
};

struct ipc_objects {
    ARRAY(struct ipc_object) list;
};

struct guard_verdict ipc_judge(struct ipc_objects *objects, const struct held_call *call);
void ipc_remove_all(struct ipc_objects *objects);
