/* Who gets which slot and which shares. Pure arithmetic: no clock, no files, no processes. */
#pragma once

#include "agent/config/device_set.h"

struct slots {
    unsigned total, used;
    unsigned device_count, shares[DEVICES_MAX], shares_used[DEVICES_MAX];
    /* What an exclusive claim holds stays its own even if the numbers above grow. */
    bool host_taken;
    device_set devices_taken;
};

struct claim {
    unsigned gpus;
    bool exclusive;
    device_set allowed; /* those that fit */
    device_set closed;  /* those that are out of service for it just now */
    device_set held;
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
void slots_release(struct slots *slots, const struct claim *claim);
