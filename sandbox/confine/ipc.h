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
    pid_t owed_to; /* the thread that made it, until that is known to have got its id */
};

struct ipc_objects {
    ARRAY(struct ipc_object) list;
};

/* Whether the call would fail if it were made twice. */
bool ipc_is_exclusive(const struct held_call *call);
/* If the call `is_watched`, ipc_confirm() follows once it has succeeded. */
struct guard_verdict ipc_judge(struct ipc_objects *objects, const struct held_call *call,
                               bool is_watched);
void ipc_confirm(void *objects, pid_t tid);
/* Takes back the object that was made last. */
void ipc_remove_last(struct ipc_objects *objects);
void ipc_remove_all(struct ipc_objects *objects);
