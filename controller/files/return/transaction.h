/* Applies a test's changes, once all have arrived, in an order that may be cut at any step:
 *
 * 1. What takes a free name is put in place.
 * 2. Files are replaced. Their old bytes may be on the way to another name, so each first gets a
 *    second one, NAME.rrun-old. One that only grew a little is appended to.
 * 3. What the test deleted is deleted, and so are those second names.
 *
 * Each step is on the disk before the next one destroys anything. */
#pragma once

#include "controller/files/find/workspace.h"
#include "controller/files/return/mishaps.h"
#include "controller/files/return/staging.h"
#include "proto/message.h"

/* Paths are below the result folder `folder`, where nothing is deleted, kept or synced, or with
 * NULL among the caller's own. It borrows all four. */
struct transaction *transaction_new(const struct workspace *workspace, const char *folder,
                                    struct staging *staging, struct mishaps *mishaps);
/* Changes nothing yet. A file or link comes with its `staged`. */
void transaction_add(struct transaction *transaction, const Rrun__Entry *entry,
                     struct staged *staged);
/* For sealed files. Adds the files and links that were put among the caller's own to `placed`. */
void transaction_apply(struct transaction *transaction, struct strings *placed);
void transaction_free(struct transaction *transaction);
