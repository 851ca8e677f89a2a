/* The runner's cache as a whole: its store of files, the layers that link to them, and the
 * transfers that fill it. */
#pragma once

#include "agent/cache/layer.h"
#include "agent/cache/store.h"
#include "agent/cache/transfer.h"

struct cache {
    struct store *store;
    struct layers *layers;
    struct transfers *transfers;
};

/* A zeroed cache may be closed. Neither is for a running loop, and all callers' workers must have
 * finished before the cache is closed. */
int cache_open(struct cache *cache, const struct store_settings *settings, struct error *err);
void cache_close(struct cache *cache);
