/* One host's trees and its requests for files. For this folder only. */
#pragma once

#include "base/loop.h"
#include "controller/files/find/bundle.h"
#include "proto/packing.h"

/* A tree as one host has it. */
struct offer {
    uint32_t id;
    struct supplier *supplier;
    struct inputs *inputs;
    struct inventory *inventory;
    struct offer *base; /* of which it counts as a delivery; or NULL */
    bool on_demand;
    bool sent;    /* false while its digests are worked out */
    bool retired; /* it failed there, so later jobs get a new one */
    unsigned deliveries;
    char *fault; /* why one of its files could not be served */
    TAILQ_ENTRY(offer) in_inputs, in_unsent;
    UT_hash_handle hh;
};

TAILQ_HEAD(requests, request);

struct supplier {
    struct workspace *workspace;
    struct runner_link *host;
    struct offer *offers;
    uint32_t last_tree_id;
    TAILQ_HEAD(, offer) unsent;
    struct requests waiting, sending, digesting;
    size_t request_count, sending_count;
    struct watch work;
    struct packer packer;
    bool has_explained;
};

/* Adds a delivery to the host's tree of these inputs, and sends it if there is none. */
struct offer *offer_take(struct supplier *supplier, struct inputs *inputs, bool on_demand);
void offer_release(struct offer *offer);
void offer_withdraw(struct offer *offer);
