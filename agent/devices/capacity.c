#include "agent/devices/capacity.h"

#include "agent/devices/nvml.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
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
    auto_free char *folder = xformat("%s/sys/bus/pci/devices/%s", root, device->pci),
                   *amd_path = path_join(folder, "mem_info_vram_total"),
                   *amd = file_read_line(AT_FDCWD, amd_path), *link = path_join(folder, "driver"),
                   *driver = file_read_link(AT_FDCWD, link);
    if (amd)
        return strtoull(amd, NULL, 10);
    bool is_xe = driver && string_is(path_name(driver), "xe");
    if (!is_xe && !(driver && string_is(path_name(driver), "i915")))
        return 0;
    array_each(node, &device->nodes) {
        auto_close int fd =
            string_after(path_name(*node), "renderD") ? open(*node, O_RDWR | O_CLOEXEC) : -1;
        if (fd >= 0)
            return is_xe ? ask_xe(fd) : ask_i915(fd);
    }
    return 0;
}

static uint64_t ask_nvml(struct nvml *nvml, const struct device *device)
{
    auto_strings struct strings lines = { 0 };
    (void)nvml_ask(nvml, "describe", device->uuid, &lines);
    array_each(line, &lines)
        if (string_after(*line, "memory "))
            return strtoull(string_after(*line, "memory "), NULL, 10);
    return 0;
}

/* Answers that were kept: a line for each GPU, of the boot's id, the GPU's name and its bytes. */
struct known_sizes {
    char *path, *boot;
    struct strings lines;
};

static void read_known(struct known_sizes *known, const char *state_dir)
{
    known->boot = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
    known->path = state_dir && known->boot ? path_join(state_dir, "gpu-memory") : NULL;
    auto_free char *text = known->path ? file_read_line(AT_FDCWD, known->path) : NULL;
    if (text && string_after(text, known->boot))
        strings_split(&known->lines, text, "\n");
}

static uint64_t find_size(const struct agent_config *config, const struct device *device,
                          struct nvml *nvml, struct known_sizes *known)
{
    if (!device->uuid)
        return ask_drm(devices_root(config), device);
    auto_free char *key = xformat("%s %s ", known->boot ? known->boot : "", device->uuid);
    array_each(line, &known->lines)
        if (string_after(*line, key))
            return strtoull(string_after(*line, key), NULL, 10);
    uint64_t bytes = ask_nvml(nvml, device);
    if (bytes && known->path) {
        strings_format(&known->lines, "%s%" PRIu64, key, bytes);
        auto_free char *text = strings_join(&known->lines, "\n");
        (void)file_replace(known->path, text, strlen(text), 0600);
    }
    return bytes;
}

void devices_find_memory(const struct agent_config *config, const char *state_dir,
                         struct devices *devices)
{
    struct known_sizes known = { 0 };
    if (devices_have_nvidia(devices))
        read_known(&known, state_dir);
    struct nvml *nvml = nvml_new(config);
    array_each(device, &devices->list) {
        if (device->fault || !device->pci || device->ignores_memory)
            continue;
        if (!device->memory_bytes)
            device->memory_bytes = find_size(config, device, nvml, &known);
        if (device->memory_bytes)
            device->gauge = device->uuid ? GAUGE_NVML : GAUGE_FDINFO;
    }
    nvml_free(nvml);
    free(known.path);
    free(known.boot);
    strings_clear(&known.lines);
}
