#include "agent/devices/load.h"

#include "agent/devices/capacity.h"
#include "agent/devices/discover.h"
#include "agent/devices/nvml.h"
#include "agent/devices/sections.h"
#include "base/loader.h"
#include "base/loop.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char *find_node_fault(const char *node, uid_t uid)
{
    struct stat info;
    if (stat(node, &info) < 0)
        return xformat("its node %s is missing; %s, or pass the node to this container, and "
                       "restart the agent",
                       node,
                       string_ends_with(node, "/nvidia-uvm") ? "run 'sudo nvidia-modprobe -u -c=0'"
                                                             : "load the driver");
    /* Root's tests are given the node's group, unless that is root's own. R_OK and W_OK are also a
     * mode's bits for others. */
    unsigned needed = (unsigned)device_node_access(node);
    bool opens = uid == geteuid()
                     ? faccessat(AT_FDCWD, node, (int)needed, AT_EACCESS) == 0
                     : (info.st_mode & needed) == needed || info.st_uid == uid ||
                           (info.st_gid != 0 && (info.st_mode >> 3 & needed) == needed);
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
    if (!string_is(config->discover, "no")) {
        struct nvml_facts *facts = nvml_facts_new(config, state_dir, config->is_daemon);
        devices_discover(devices_root(config), facts, &found);
        nvml_facts_free(facts);
    }
    if (config->devices.count) {
        devices_add_sections(config, &found, devices);
        devices_clear(&found);
    } else {
        *devices = found;
    }
    array_each(device, &devices->list) {
        if (!device->configured_shares)
            device->configured_shares = (unsigned)config->shares;
        device_settle_shares(device);
        if (!device->check && config->check)
            device->check = xstrdup(config->check);
        if (!device->reset && config->reset)
            device->reset = xstrdup(config->reset);
        /* A fault would keep the reset hook away, so such a GPU is left to its checks. */
        if (device->is_lost && device->reset && device->check) {
            free(device->fault);
            device->fault = NULL;
        }
        array_each(node, &device->nodes)
            if (!device->fault)
                device->fault = find_node_fault(*node, uid);
    }
    devices_find_memory(devices_root(config), devices);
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
