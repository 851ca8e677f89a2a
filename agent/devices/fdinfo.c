#include "agent/devices/fdinfo.h"

#include "base/strings.h"

#include <stdlib.h>

/* The best first: all that a client has asked for, and then two names for what is there just now.
 * amdgpu had only the last at first, and now gives all three. */
static const char *const size_keys[] = { "drm-total-", "drm-resident-", "drm-memory-" };

/* amdgpu's "vram", xe's "vram0" and i915's "local0", with a number for each tile. */
static bool is_on_device(const char *region)
{
    return region && (string_after(region, "vram") || string_after(region, "local"));
}

static uint64_t parse_size(const char *value)
{
    char *unit;
    uint64_t number = strtoull(value, &unit, 10);
    return number << (strstr(unit, "KiB") ? 10 : strstr(unit, "MiB") ? 20 : 0);
}

bool fdinfo_parse(const char *text, const char *pci, struct drm_client *ret)
{
    auto_strings struct strings lines = { 0 };
    if (strstr(text, "drm-client-id:"))
        strings_split(&lines, text, "\n");
    uint64_t sizes[COUNT_OF(size_keys)] = { 0 };
    bool is_its = false;
    *ret = (struct drm_client){ 0 };
    array_each(key, &lines) {
        char *value = strchr(*key, ':');
        if (!value)
            continue;
        *value++ = 0;
        if (string_is(*key, "drm-pdev"))
            is_its = strcasecmp(string_trim(value), pci) == 0;
        if (string_is(*key, "drm-client-id"))
            ret->id = strtoull(value, NULL, 10);
        for (size_t i = 0; i < COUNT_OF(size_keys); i++)
            sizes[i] += is_on_device(string_after(*key, size_keys[i])) ? parse_size(value) : 0;
    }
    for (size_t i = 0; i < COUNT_OF(sizes) && !ret->bytes; i++)
        ret->bytes = sizes[i];
    return is_its;
}
