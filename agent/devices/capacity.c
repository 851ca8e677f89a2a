#include "agent/devices/capacity.h"

#include "agent/devices/sysfs.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

/* From Linux's i915_drm.h and xe_drm.h. Both drivers describe a region alike. */
struct intel_region {
    uint16_t class, instance;
    uint32_t unused;
    uint64_t bytes, rest[9];
};

struct i915_item {
    uint64_t id;
    int32_t size;
    uint32_t flags;
    uint64_t data;
};

struct i915_query {
    uint32_t count, flags;
    uint64_t items;
};

struct xe_query {
    uint64_t extensions;
    uint32_t id, size;
    uint64_t data, reserved[2];
};

#define I915_QUERY _IOWR('d', 0x79, struct i915_query)
#define XE_QUERY _IOWR('d', 0x40, struct xe_query)

enum {
    I915_MEMORY_REGIONS = 4,
    XE_MEMORY_REGIONS = 1,
    REGION_ON_DEVICE = 1,
    REGIONS_MAX = 16
};

static uint64_t sum_regions(const struct intel_region *regions, uint32_t count)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < SMALLER(count, REGIONS_MAX); i++)
        bytes += regions[i].class == REGION_ON_DEVICE ? regions[i].bytes : 0;
    return bytes;
}

static uint64_t ask_i915(int fd)
{
    struct {
        uint32_t count, reserved[3];
        struct intel_region regions[REGIONS_MAX];
    } answer = { 0 };
    struct i915_item item = { I915_MEMORY_REGIONS, sizeof answer, .data = (uintptr_t)&answer };
    (void)ioctl(fd, I915_QUERY, &(struct i915_query){ 1, .items = (uintptr_t)&item });
    return sum_regions(answer.regions, answer.count);
}

/* It takes only the exact size, which the first call gives. */
static uint64_t ask_xe(int fd)
{
    struct {
        uint32_t count, reserved;
        struct intel_region regions[REGIONS_MAX];
    } answer = { 0 };
    struct xe_query query = { .id = XE_MEMORY_REGIONS, .data = (uintptr_t)&answer };
    if (ioctl(fd, XE_QUERY, &query) == 0 && query.size <= sizeof answer)
        (void)ioctl(fd, XE_QUERY, &query);
    return sum_regions(answer.regions, answer.count);
}

static uint64_t ask_drm(const char *root, const struct device *device)
{
    auto_free char *folder = xformat("%s" PCI_DEVICES "/%s", root, device->pci),
                   *amd = sysfs_read(folder, "/mem_info_vram_total");
    if (amd)
        return strtoull(amd, NULL, 10);
    bool is_xe = sysfs_is_bound_to(folder, "xe");
    if (!is_xe && !sysfs_is_bound_to(folder, "i915"))
        return 0;
    array_each(node, &device->nodes) {
        auto_close int fd =
            string_after(path_name(*node), "renderD") ? open(*node, O_RDWR | O_CLOEXEC) : -1;
        if (fd >= 0)
            return is_xe ? ask_xe(fd) : ask_i915(fd);
    }
    return 0;
}

static uint64_t find_size(const char *root, const struct device *device)
{
    if (device->part == PART_TILE)
        return ask_drm(root, device) / device->tile_count;
    return device->uuid || device->part ? 0 : ask_drm(root, device);
}

void devices_find_memory(const char *root, struct devices *devices)
{
    array_each(device, &devices->list) {
        if (device->fault || !device->pci || device->ignores_memory)
            continue;
        if (!device->memory_bytes)
            device->memory_bytes = find_size(root, device);
        if (device->memory_bytes && !device->shares_memory)
            device->gauge = device->uuid ? GAUGE_NVML : GAUGE_FDINFO;
    }
}
