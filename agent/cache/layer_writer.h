/* Adds entries to a new layer. No link is followed, so no entry can lead out of it. A writer is for
 * one thread at a time, and not for the loop. */
#pragma once

#include "agent/cache/store.h"

/* Takes `root_fd`, which is from layer_open(). */
struct layer_writer *layer_writer_new(struct store *store, int root_fd);
/* Takes NULL. */
void layer_writer_free(struct layer_writer *writer);

/* Gives 0, STORE_MISSING or -1. */
int layer_writer_add(struct layer_writer *writer, const Rrun__Entry *entry, struct error *err);
/* Gives a folder its mode and mtime, once nothing more will be added to it. */
void layer_writer_seal(struct layer_writer *writer, const Rrun__Entry *entry);
