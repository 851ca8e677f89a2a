/* Who gets which slot and which shares. Pure arithmetic: no clock, no files, no processes. */
#pragma once

#include "agent/config/device_set.h"

struct slots {
    unsigned total, used;
    unsigned device_count, shares[DEVICES_MAX], shares_used[DEVICES_MAX];
    /* What an exclusive claim holds stays its own even if the numbers above grow. */
    device_set devices_taken;
    /* Counts of such claims, since several of one pipeline can hold the same thing. */
    unsigned host_taken, device_takers[DEVICES_MAX];
};

struct claim {
    unsigned gpus;
    bool exclusive;
    device_set allowed; /* those that fit */
    device_set closed;  /* those that are out of service for it just now */
    device_set held;
    unsigned slots_held, shares_held[DEVICES_MAX];
    unsigned slots; /* that it wants, or all if there are fewer; 0 is one */
};

/* One walk through the queue, in the order of turns. A claim that must wait keeps later ones off
 * what it waits for, so none starves. Nothing is held while waiting, so none deadlocks. */
struct slots_pass {
    device_set blocked; /* may start out with devices that cannot be had just now */
    bool closed;        /* no later claim can be granted */
};

bool slots_can_ever_grant(const struct claim *claim);
/* On success, the claim holds a slot and the devices in `held`. */
bool slots_try_grant(struct slots *slots, struct claim *claim, struct slots_pass *pass);
/* The same for a claim that its `partners` may be waiting for, so that it must not wait for them.
 * It needs no free slot, and no free share of a device that one of them holds. The counts of what
 * is used then exceed the totals. It keeps off any other device that is `blocked`. */
bool slots_try_join(struct slots *slots, struct claim *claim, const struct claim *const *partners,
                    size_t partner_count, device_set blocked);
void slots_release(struct slots *slots, const struct claim *claim);
