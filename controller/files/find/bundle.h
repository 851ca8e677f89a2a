/* The inputs that tests with equal wishes share, and their trees on each host. For this folder
 * only. */
#pragma once

#include "controller/files/find/inventory.h"
#include "controller/files/find/wishes.h"

struct inputs {
    struct workspace *workspace;
    struct wishes wishes;
    struct inputs *base; /* large sent folders, which tests with other wishes share too; or NULL */
    struct inventory *inventory;
    struct inventory
        *fallback; /* for runners that cannot fetch on demand; made when first needed */
    bool is_given, shared;
    unsigned users;
    TAILQ_HEAD(, offer) offers;
    TAILQ_ENTRY(inputs) in_idle;
    UT_hash_handle hh;
};

struct inventory *inputs_inventory(struct inputs *inputs, bool on_demand);
/* Later tests get inputs that are collected afresh. */
void inputs_unshare_all(struct workspace *workspace);
