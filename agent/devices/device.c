#include "agent/devices/device.h"

#include "base/log.h"

#include <stdlib.h>
#include <unistd.h>

static const char *const part_features[] = {
    [PART_MIG] = "mig", [PART_PARTITION] = "partition", [PART_TILE] = "tile"
};

struct device device_copy(const struct device *device)
{
    struct device copy = *device;
    char **texts[] = { &copy.id,        &copy.model, &copy.driver, &copy.version_file,
                       &copy.uuid,      &copy.pci,   &copy.check,  &copy.reset,
                       &copy.lock_path, &copy.fault, &copy.layout };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = *texts[i] ? xstrdup(*texts[i]) : NULL;
    copy.nodes = copy.features = (struct strings){ 0 };
    strings_add_all(&copy.nodes, &device->nodes);
    strings_add_all(&copy.features, &device->features);
    return copy;
}

void device_clear(struct device *device)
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
    free(device->layout);
    strings_clear(&device->nodes);
    strings_clear(&device->features);
}

void device_set_model(struct device *device, const char *model)
{
    if (!model || !*model)
        return;
    free(device->model);
    device->model = xstrdup(model);
}

struct device device_new_part(const struct device *card, enum part_kind kind, const char *lock_path)
{
    struct device part = device_copy(card);
    part.part = kind;
    strings_add(&part.features, part_features[kind]);
    if (lock_path) {
        free(part.lock_path);
        part.lock_path = xstrdup(lock_path);
    }
    return part;
}

char *device_name_part(const char *card_id, unsigned number)
{
    return number ? xformat("%s.%u", card_id, number) : xstrdup(card_id);
}

void device_settle_shares(struct device *device)
{
    device->shares = device->takes_one_process ? 1 : device->configured_shares;
}

void device_forget_part(struct device *device)
{
    struct strings features = { 0 };
    array_each(feature, &device->features)
        if (!string_is(*feature, part_features[device->part]))
            strings_add(&features, *feature);
    strings_clear(&device->features);
    device->features = features;
    device->part = PART_NONE;
}

int device_node_access(const char *node)
{
    return strstr(node, NVIDIA_CAPABILITY) ? R_OK : R_OK | W_OK;
}

/* access() asks the device cgroup too. */
bool device_is_open_to_us(const struct device *device)
{
    array_each(node, &device->nodes)
        if (access(*node, device_node_access(*node)) < 0)
            return false;
    return device->nodes.count != 0;
}

void devices_add(struct devices *devices, struct device device)
{
    if (devices->list.count < DEVICES_MAX) {
        array_push(&devices->list, device);
        return;
    }
    say("%s is left out: a host can have at most %d devices", device.id ? device.id : device.pci,
        DEVICES_MAX);
    device_clear(&device);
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

device_set devices_of_card(const struct devices *devices, size_t index)
{
    const struct device *all = devices->list.items;
    device_set parts = device_set_of(index);
    for (size_t i = 0; all[index].part && i < devices->list.count; i++)
        if (all[i].part && strcasecmp(all[i].pci, all[index].pci) == 0)
            parts |= device_set_of(i);
    return parts;
}

device_set devices_covered_by(const struct devices *devices, size_t index)
{
    device_set parts = devices_of_card(devices, index), covered = device_set_of(index);
    auto_free char *prefix = xformat("%s.", devices->list.items[index].id);
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(parts, i) && string_after(devices->list.items[i].id, prefix))
            covered |= device_set_of(i);
    return covered;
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
        if (!string_is(a->id, b->id) || !string_is(a_nodes, b_nodes) ||
            (a->fault && !a->has_new_fault && !b->fault) || a->part != b->part)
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
