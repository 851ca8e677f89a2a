#include "agent/devices/load.h"

#include "agent/devices/capacity.h"
#include "agent/devices/discover.h"
#include "agent/devices/nvml.h"
#include "base/loader.h"
#include "base/loop.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static char *copy_either(const char *first, const char *second)
{
    const char *text = first ? first : second;
    return text ? xstrdup(text) : NULL;
}

/* A section need not repeat what can be found out about its GPU. */
static void add_configured(const struct device_config *config, const struct devices *found,
                           struct devices *devices)
{
    const char *first_node = strings_list(&config->nodes)[0];
    const struct device *twin = &(struct device){ 0 };
    array_each(candidate, &found->list)
        if ((candidate->nodes.count &&
             strings_contain(&config->nodes, candidate->nodes.items[0])) ||
            (config->pci && strcasecmp(candidate->pci, config->pci) == 0) ||
            (!config->nodes.count && !config->pci && string_is(candidate->id, config->id)))
            twin = candidate;
    struct device device = { .id = xstrdup(config->id),
                             .shares = (unsigned)config->shares,
                             .memory_bytes = config->memory_bytes,
                             .ignores_memory = config->ignores_memory,
                             .model = copy_either(config->model, twin->model),
                             .driver = copy_either(config->driver, NULL),
                             .version_file = copy_either(twin->version_file, NULL),
                             .uuid = copy_either(twin->uuid, NULL),
                             .fault = copy_either(twin->fault, NULL),
                             .pci = copy_either(config->pci, twin->pci),
                             .check = copy_either(config->check, NULL),
                             .reset = copy_either(config->reset, NULL),
                             .lock_path = copy_either(twin->lock_path, first_node) };
    strings_add_all(&device.nodes, &config->nodes);
    array_each(node, &twin->nodes)
        strings_add_new(&device.nodes, *node);
    strings_add(&device.features, "gpu");
    array_each(feature, &twin->features)
        strings_add_new(&device.features, *feature);
    array_each(feature, &config->features)
        strings_add_new(&device.features, *feature);
    if (config->pci && !device.nodes.count && !device.fault)
        device.fault = xformat("no GPU is at the PCI address %s; see the kernel log", config->pci);
    array_push(&devices->list, device);
}

static char *find_node_fault(const char *node, uid_t uid)
{
    struct stat info;
    if (stat(node, &info) < 0)
        return xformat("its node %s is missing; load the driver, or pass the node to this "
                       "container, and restart the agent",
                       node);
    /* Root's tests are given the node's group, unless that is root's own. */
    bool opens = uid == geteuid()
                     ? faccessat(AT_FDCWD, node, R_OK | W_OK, AT_EACCESS) == 0
                     : (info.st_mode & 06) == 06 ||
                           (info.st_gid != 0 && (info.st_mode & 060) == 060) || info.st_uid == uid;
    if (opens)
        return NULL;
    return xformat("tests (uid %u) may not open %s; give it a group with read and write access%s",
                   uid, node, uid == geteuid() ? ", and add this user to that group" : "");
}

void devices_load(const struct agent_config *config, uid_t uid, const char *state_dir,
                  struct devices *devices)
{
    loop_expect_off("looking for GPUs");
    struct devices found = { 0 };
    if (!string_is(config->discover, "no"))
        devices_discover(devices_root(config), &found);
    if (config->devices.count) {
        array_each(section, &config->devices)
            add_configured(section, &found, devices);
        devices_clear(&found);
    } else {
        *devices = found;
    }
    array_each(device, &devices->list) {
        if (!device->shares)
            device->shares = (unsigned)config->shares;
        if (!device->check)
            device->check = copy_either(config->check, NULL);
        if (!device->reset)
            device->reset = copy_either(config->reset, NULL);
        array_each(node, &device->nodes)
            if (!device->fault)
                device->fault = find_node_fault(*node, uid);
    }
    devices_find_memory(config, state_dir, devices);
}

void devices_add_library_path(const struct devices *devices, struct agent_config *config)
{
    if (!devices_have_nvidia(devices) || environment_get(&config->environment, "LD_LIBRARY_PATH"))
        return;
    struct loader loader = { 0 };
    auto_free char *usual = loader_search_system(&loader, "libcuda.so.1");
    auto_free char *other = loader_search(&loader, "libcuda.so.1",
                                          (const char *[]){ NVIDIA_CONTAINER_LIBRARIES, NULL });
    loader_clear(&loader);
    if (!usual && other)
        array_push(&config->environment.variables,
                   variable_new(&config->arena, "LD_LIBRARY_PATH", NVIDIA_CONTAINER_LIBRARIES,
                                RRUN__VARIABLE__LAYER__RUNNER, "the runner's driver"));
}
