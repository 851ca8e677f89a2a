/* What becomes of a call that the guard has looked at. */
#pragma once

#include "base/error.h"

struct guard_verdict {
    enum {
        GUARD_GO_ON,   /* the kernel makes the call */
        GUARD_GIVE,    /* it returns `value`, or fails if that is a negative errno */
        GUARD_GIVE_FD, /* it returns a copy of the descriptor `value`, which the verdict owns */
        GUARD_NOT_MINE /* it is held for another reason too */
    } action;
    long value;
    bool closes_on_exec;
    bool has_made_ipc; /* `value` is a new System V object */
    char *refusal;     /* a sentence for the user, or NULL; the verdict owns it */
};

static inline struct guard_verdict guard_go_on(void)
{
    return (struct guard_verdict){ GUARD_GO_ON };
}

static inline struct guard_verdict guard_give(long value)
{
    return (struct guard_verdict){ GUARD_GIVE, value };
}

/* Takes `fd`, or errno if that is -1. */
static inline struct guard_verdict guard_give_fd(int fd, bool closes_on_exec)
{
    return fd < 0 ? guard_give(-errno)
                  : (struct guard_verdict){ GUARD_GIVE_FD, fd, closes_on_exec };
}

static inline struct guard_verdict guard_refuse(int code, char *refusal)
{
    return (struct guard_verdict){ GUARD_GIVE, -code, .refusal = refusal };
}
