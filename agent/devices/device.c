#include "agent/devices/device.h"

#include <stdlib.h>

static void device_clear(struct device *device)
{
    free(device->id);
    free(device->model);
    free(device->driver);
    free(device->version_file);
    free(device->uuid);
    free(device->pci);
    free(device->check);
    free(device->reset);
    free(device->lock_path);
    free(device->fault);
    strings_clear(&device->nodes);
    strings_clear(&device->features);
}

const char *devices_root(const struct agent_config *config)
{
    return !config->discover || string_is(config->discover, "/") ||
                   string_is(config->discover, "no")
               ? ""
               : config->discover;
}

void devices_clear(struct devices *devices)
{
    array_each(device, &devices->list)
        device_clear(device);
    free(devices->list.items);
    *devices = (struct devices){ 0 };
}

void devices_keep(struct devices *devices, device_set which)
{
    size_t kept = 0;
    for (size_t i = 0; i < devices->list.count; i++) {
        if (device_set_has(which, i))
            devices->list.items[kept++] = devices->list.items[i];
        else
            device_clear(&devices->list.items[i]);
    }
    devices->list.count = kept;
}

int devices_find(const struct devices *devices, const char *id)
{
    array_each(device, &devices->list)
        if (string_is(device->id, id))
            return (int)(device - devices->list.items);
    return -1;
}

void devices_name(const struct devices *devices, device_set which, struct strings *ids)
{
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(which, i))
            strings_add(ids, devices->list.items[i].id);
}

bool devices_are_same(const struct devices *old, const struct devices *fresh)
{
    if (old->list.count != fresh->list.count)
        return false;
    for (size_t i = 0; i < old->list.count; i++) {
        const struct device *a = &old->list.items[i], *b = &fresh->list.items[i];
        auto_free char *a_nodes = strings_join(&a->nodes, " "),
                       *b_nodes = strings_join(&b->nodes, " ");
        if (!string_is(a->id, b->id) || !string_is(a_nodes, b_nodes) || (a->fault && !b->fault))
            return false;
    }
    return true;
}

bool devices_have_nvidia(const struct devices *devices)
{
    array_each(device, &devices->list)
        if (device->uuid)
            return true;
    return false;
}
