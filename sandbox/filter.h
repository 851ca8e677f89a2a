/* The system-call filters.
 *
 * A spawner loads the long allow-list once, and every test inherits it: a call that is not on it
 * gets ENOSYS. Each init adds a short filter, which holds calls until the init has answered them:
 * deliberate denials, which get EPERM and are named, and those that it must see before they go on.
 * Loading only the short one for each test is what keeps a start cheap. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#include <linux/filter.h>
#include <sys/types.h>

enum {
    /* The init is under its own filter, and would wait for its own answer to a held call. With this
     * as an unused sixth argument a call is not held, though a denied one is still denied. */
    FILTER_OWN_CALL = 0x7272756e,
    FILTER_NUMBERS_END = 512 /* past that of every call that is held */
};

enum call_kind {
    CALL_DENIED,
    CALL_ATTACH,      /* the test is about to trace a thread */
    CALL_CRASH_AHEAD, /* abort(), or a call from a tripwire */
    CALL_RENAME,
    CALL_PATH,
};

struct held_call {
    enum call_kind kind;
    uint64_t id;
    pid_t tid;
    int number;
    uint32_t architecture;
    uint64_t arguments[6];
};

/* A call to hold, perhaps by the low half of one argument. */
struct filter_hold {
    int number;
    enum {
        HOLD_ALWAYS,
        HOLD_IF_EQUAL,
        HOLD_IF_NONZERO
    } when;
    unsigned argument;
    uint32_t value;
};

/* Adds plain instructions, which can stand before a compiled program. */
void filter_add_hold(struct buffer *code, const struct filter_hold *hold);
bool filter_hold_matches(const struct filter_hold *hold, const struct held_call *call);

int filter_load_allow_list(struct error *err);
/* A test's user namespace has only these ids, so the kernel answers a change to any other with
 * EINVAL. This makes it EPERM, which an ordinary user gets outside and programs expect. */
int filter_load_own_ids(uid_t uid, gid_t gid, struct error *err);
/* `kinds` has the bit 1 << KIND for each kind of call to hold. */
struct sock_fprog filter_make_holds(unsigned kinds);
/* A copy of the holds, which the caller owns. `allowed_calls` is as in a sandbox_spec. */
struct sock_fprog filter_with_exceptions(const struct sock_fprog *program,
                                         const struct strings *allowed_calls);
/* Loads such a copy, and gives the descriptor on which held calls arrive. */
int filter_load_holds(const struct sock_fprog *program, const struct strings *allowed_calls,
                      struct error *err);

/* From now on, a call of that number is held to be served, as one with a path is. */
void filter_note_path_call(int number);
/* What a call of this number is if it is held. */
enum call_kind filter_call_kind(int number);
/* Gives false if the caller has died meanwhile. */
bool filter_next_call(int listener_fd, struct held_call *ret);
/* Whether its thread still waits for the answer. A signal ends that wait. */
bool filter_call_waits(int listener_fd, const struct held_call *call);
/* Fails a denied call, and lets any other go on. */
void filter_answer(int listener_fd, const struct held_call *call);
char *filter_name_call(const struct held_call *call) NEVER_NULL;
