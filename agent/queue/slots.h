/* Who gets which slot, which shares and how much GPU memory. Pure arithmetic: no clock, no
 * files, no processes. */
#pragma once

#include "agent/config/device_set.h"

struct slots {
    unsigned total, used;
    unsigned device_count, shares[DEVICES_MAX], shares_used[DEVICES_MAX];
    /* What an exclusive claim holds stays its own even if the numbers above grow. */
    device_set devices_taken;
    /* Counts of such claims, since several of one pipeline can hold the same thing. */
    unsigned host_taken, device_takers[DEVICES_MAX];
    /* In bytes: what each device has, or 0 if unknown; what claims hold; the part of that held by
     * those that overtook another; and what is taken by no claim. */
    uint64_t memory[DEVICES_MAX], memory_used[DEVICES_MAX], memory_ahead[DEVICES_MAX],
        memory_outside[DEVICES_MAX];
    device_set ignores_memory; /* for these, only shares count */
};

/* What is wanted of each device's memory: the larger of the two figures. */
struct memory_claim {
    uint64_t bytes;
    uint32_t millionths;
    enum memory_source {
        MEMORY_UNKNOWN,
        /* For these two the queue sets `bytes`: by the user's other jobs, or to all of a device. */
        MEMORY_GUESSED,
        MEMORY_LACKED, /* its last run may have lacked memory */
        MEMORY_LEARNED,
        MEMORY_DECLARED /* it takes all of a device whose memory is unknown */
    } source;
};

struct claim {
    unsigned gpus;
    bool exclusive;
    device_set allowed; /* those that fit */
    device_set closed;  /* those that are out of service for it just now */
    device_set held;
    unsigned slots_held, shares_held[DEVICES_MAX];
    unsigned slots; /* that it wants, or all if there are fewer; 0 is one */
    struct memory_claim memory;
    uint64_t memory_held[DEVICES_MAX];
    device_set overtook;     /* where it went ahead of a claim that waited for memory */
    bool is_next_for_memory; /* it has been the first in a pass to wait for a device's memory */
    bool gives_way;          /* while it waits for memory, any later claim that fits may pass it */
};

/* One walk through the queue, in the order of turns. A claim that must wait keeps later ones off
 * what it waits for, so none starves. Nothing is held while waiting, so none deadlocks. */
struct slots_pass {
    device_set blocked; /* may start out with devices that cannot be had just now */
    bool closed;        /* no later claim can be granted */
    /* What the first claim that waits for each device's memory wants. Later ones may go ahead while
     * all that have done so leave it that much, and so they never delay it. */
    uint64_t memory_awaited[DEVICES_MAX];
};

bool slots_can_ever_grant(const struct claim *claim);
/* Whether enough of its devices have the memory, whatever their shares. */
bool slots_have_memory(const struct slots *slots, const struct claim *claim);
/* On success, the claim holds a slot and the devices in `held`. */
bool slots_try_grant(struct slots *slots, struct claim *claim, struct slots_pass *pass);
/* The same for a claim that its `partners` may be waiting for, so that it must not wait for them.
 * It needs no free slot, and no free share of a device that one of them holds. The counts of what
 * is used then exceed the totals. It keeps off any other device that is `blocked`. */
bool slots_try_join(struct slots *slots, struct claim *claim, const struct claim *const *partners,
                    size_t partner_count, device_set blocked);
/* The claim was seen to use this much of a device that it holds, and keeps at least that. */
void slots_note_usage(struct slots *slots, struct claim *claim, unsigned device, uint64_t bytes);
/* The claim keeps at most this much of each device, and a part that it asked for. Gives whether
 * that made room. */
bool slots_lower_memory(struct slots *slots, struct claim *claim, uint64_t bytes);
void slots_release(struct slots *slots, const struct claim *claim);
