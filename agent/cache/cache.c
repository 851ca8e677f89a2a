#include "agent/cache/cache.h"

int cache_open(struct cache *cache, const struct store_settings *settings, struct error *err)
{
    if (!(cache->store = store_open(settings, err)) ||
        !(cache->layers = layers_open(cache->store, settings->work_fd, err)))
        return -1;
    cache->transfers = transfers_new(cache->store);
    return 0;
}

void cache_close(struct cache *cache)
{
    transfers_free(cache->transfers);
    layers_close(cache->layers);
    store_close(cache->store);
    *cache = (struct cache){ 0 };
}
