/* Answers one runner's Lookups: what is at a path, what is in a folder, and a file's digest. */
#pragma once

#include "controller/files/find/inputs.h"
#include "controller/links/runner_link.h"

struct lookups *lookups_new(struct runner_link *link);
/* `tree` is the one of `inputs` that the Lookup names. */
void lookups_answer(struct lookups *lookups, uint32_t id, const Rrun__Lookup *lookup,
                    struct inputs *inputs, const struct tree *tree);
/* How many have no answer yet. */
size_t lookups_count(const struct lookups *lookups);
void lookups_drop(struct lookups *lookups, uint32_t tree_id);
/* Every tree's Lookups must have been dropped. */
void lookups_free(struct lookups *lookups);
