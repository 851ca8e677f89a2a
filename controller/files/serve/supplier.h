/* The trees that one runner has been sent, and its requests about them. */
#pragma once

#include "controller/files/find/inputs.h"
#include "controller/links/runner_link.h"

/* For a link that is ready. Its deliveries end before it is freed, and it is freed before the link.
 */
struct supplier *supplier_new(const struct workspace *workspace, struct runner_link *link);
/* For frames from TREE up to, but not including, START. Nothing in them is trusted. */
int supplier_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err);
struct flows *supplier_flows(const struct supplier *supplier);
void supplier_free(struct supplier *supplier);

/* The runner's copy of the inputs' tree, which is sent unless it is there. A job may name it at
 * once. `level` is that of the job's sandbox. */
struct remote_tree *remote_tree_take(struct supplier *supplier, struct inputs *inputs,
                                     Rrun__Isolation level);
uint32_t remote_tree_id(const struct remote_tree *tree);
bool remote_tree_is_on_demand(const struct remote_tree *tree);
/* The tree has failed on the runner, so later jobs get a new one. Gives the reason if one of its
 * files could not be served, or NULL. */
const char *remote_tree_retire(struct remote_tree *tree);
void remote_tree_release(struct remote_tree *tree);
