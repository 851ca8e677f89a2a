/* One held call that names files: what it asks, read from the thread's memory, and where its paths
 * lead. */
#pragma once

#include "sandbox/paths/calls.h"
#include "sandbox/paths/walk.h"

struct operand {
    int at; /* its place among the arguments */
    struct walk_order order;
    bool is_open_file; /* the call is about `order.dir_fd` itself, and `given` leads there */
    char given[PATH_MAX];
    struct place place;
};

struct path_request {
    const struct held_call *call;
    const struct path_call *kind;
    int open_flags;
    mode_t open_mode;
    bool restricts_walk; /* by openat2()'s RESOLVE_ flags */
    bool is_unsupplied;  /* a walk has failed, as in `struct place` */
    bool has_empty_copy; /* of a lower file, which must go again unless this open succeeds */
    size_t count;        /* 0 if it turns out to name no file */
    struct operand operands[2];
};

/* Fills in all but the places. */
int path_request_read(const struct held_call *call, const struct path_call *kind,
                      struct path_request *ret);
/* Whether an open would change a file that is there. */
bool path_request_writes(const struct path_request *request);
/* Whether its old bytes can be done without. An open with RESOLVE_ flags may yet be refused. */
bool path_request_empties(const struct path_request *request);
bool path_request_exchanges(const struct path_request *request);
