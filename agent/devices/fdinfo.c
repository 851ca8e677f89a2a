#include "agent/devices/fdinfo.h"

#include "base/strings.h"

#include <stdlib.h>

/* The best first: all that a client has asked for, and then two names for what is there just now.
 * amdgpu had only the last at first, and now gives all three. */
static const char *const size_keys[] = { "drm-total-", "drm-resident-", "drm-memory-" };

/* A region's name starts with one of these, and may end in the number of a tile. */
static const char *const own_regions[] = { "vram", "local", NULL };
static const char *const system_regions[] = { "system", "gtt", "memory", NULL };

struct sizes {
    bool are_given;
    uint64_t by_key[COUNT_OF(size_keys)], by_tile[COUNT_OF(size_keys)][TILES_MAX];
};

static uint64_t parse_size(const char *value)
{
    char *unit;
    uint64_t number = strtoull(value, &unit, 10);
    return number << (strstr(unit, "KiB") || strstr(unit, "kB") ? 10
                      : strstr(unit, "MiB")                     ? 20
                                                                : 0);
}

static bool is_among(const char *region, const char *const *regions)
{
    while (*regions && !string_after(region, *regions))
        regions++;
    return *regions != NULL;
}

static void add_size(struct sizes *sizes, const char *const *regions, const char *key,
                     const char *value)
{
    for (size_t i = 0; i < COUNT_OF(size_keys); i++) {
        const char *region = string_after(key, size_keys[i]);
        if (region && is_among(region, regions)) {
            sizes->are_given = true;
            sizes->by_key[i] += parse_size(value);
            unsigned long tile = strtoul(region + strcspn(region, "0123456789"), NULL, 10);
            if (tile < TILES_MAX)
                sizes->by_tile[i][tile] += parse_size(value);
        }
    }
}

bool fdinfo_parse(const char *text, const char *pci, struct drm_client *ret)
{
    auto_strings struct strings lines = { 0 };
    if (strstr(text, "pdev:"))
        strings_split(&lines, text, "\n");
    struct sizes own = { 0 }, system = { 0 };
    /* amdgpu has its own names in Linux 5.14 to 5.18, which Ubuntu 22.04 still runs. */
    const char *id_key = strstr(text, "drm-client-id:") ? "drm-client-id" : "pasid";
    bool is_its = false;
    *ret = (struct drm_client){ 0 };
    array_each(key, &lines) {
        char *value = strchr(*key, ':');
        if (!value)
            continue;
        *value++ = 0;
        if (string_is(*key, "drm-pdev") || string_is(*key, "pdev"))
            is_its = strcasecmp(string_trim(value), pci) == 0;
        if (string_is(*key, id_key))
            ret->id = strtoull(value, NULL, 10);
        add_size(&own, own_regions, string_is(*key, "vram mem") ? "drm-memory-vram" : *key, value);
        add_size(&system, system_regions, *key, value);
    }
    const struct sizes *sizes = own.are_given ? &own : &system;
    ret->has_sizes = sizes->are_given;
    for (size_t i = 0; i < COUNT_OF(size_keys) && !ret->bytes; i++) {
        ret->bytes = sizes->by_key[i];
        memcpy(ret->tile_bytes, own.by_tile[i], sizeof ret->tile_bytes);
    }
    return is_its;
}
