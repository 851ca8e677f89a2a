/* Has a thread make the call in which the filter holds it with other arguments, and then go on as
 * if it had made its own. The tracer stops it, which withdraws the call, and changes its registers
 * as the call starts again. */
#pragma once

#include "base/buffer.h"
#include "sandbox/filter.h"

enum {
    DETOUR_SPARE_BYTES = 384 /* what any stack has room for, even a goroutine's */
};

struct detour_plan {
    uint64_t arguments[6];
    struct buffer data; /* goes onto the thread's stack, or into a new mapping if it is large */
    /* What holds an offset into `data`, and becomes an address: a bit for each such argument, and
     * the offsets of such words in `data` itself. */
    unsigned offset_arguments;
    ARRAY(size_t) offset_words;
    /* Optional. It comes once the call has returned to the thread without an error. */
    void (*on_success)(void *context, pid_t tid);
    void *context;
};

struct detours {
    ARRAY(struct detour *) list;
};

/* Gives the offset. */
size_t detour_plan_add(struct detour_plan *plan, const void *data, size_t size);
void detour_plan_point(struct detour_plan *plan, int argument, const void *data, size_t size);
void detour_plan_clear(struct detour_plan *plan);
#define auto_detour_plan __attribute__((cleanup(detour_plan_clear)))

/* Takes the plan, and gives true, unless this process does not trace the thread. */
bool detour_begin(struct detours *detours, const struct held_call *call, struct detour_plan *plan);
/* Whether the call is a changed one, which the filter holds once more. */
bool detour_has_made(const struct detours *detours, const struct held_call *call);
/* For each stop; `code` is its signal, with its ptrace event in the next byte. Gives true if it has
 * restarted the thread. It never does so if the thread `must_leave`. */
bool detour_on_stop(struct detours *detours, pid_t tid, int code, bool must_leave);
void detour_forget(struct detours *detours, pid_t tid);
