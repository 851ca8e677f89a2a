/* Sends the bytes of the files that one runner has asked for. */
#pragma once

#include "controller/files/find/workspace.h"
#include "controller/links/runner_link.h"

struct content_order {
    uint32_t id, tree_id;
    const char *path;   /* as the runner knows the file */
    const char *source; /* where its bytes are; NULL sends an empty stream */
    uint64_t size;      /* as it was digested, so that a log which only grows still arrives */
    bool on_demand;     /* a running test waits for it */
    bool is_given;      /* the source is rrun's own copy, and not among the caller's files */
    bool packs;
    bool is_kept;     /* unless the link is fast, a copy stays as its next version's base */
    bool makes_offer; /* if there are copies, an Offer of them goes in place of the stream */
    bool is_delta;
    struct digest base; /* of a delta */
    /* Gets the reason if the file cannot be read, unless it holds one. Valid until the tree's
     * orders are dropped. */
    char **fault;
};

struct contents *contents_new(const struct workspace *workspace, struct runner_link *link);
void contents_send(struct contents *contents, const struct content_order *order);
/* How many orders are not done yet. */
size_t contents_count(const struct contents *contents);
void contents_drop(struct contents *contents, uint32_t tree_id);
/* Every tree's orders must have been dropped. */
void contents_free(struct contents *contents);
