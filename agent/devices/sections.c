#include "agent/devices/sections.h"

#include <stdlib.h>

static void override(char **text, const char *configured)
{
    if (!configured)
        return;
    free(*text);
    *text = xstrdup(configured);
}

static struct device apply(const struct device_config *section, const struct device *twin)
{
    struct device device = device_copy(twin);
    override(&device.id, section->id);
    override(&device.model, section->model);
    override(&device.driver, section->driver);
    override(&device.pci, section->pci);
    override(&device.check, section->check);
    override(&device.reset, section->reset);
    if (!device.lock_path)
        override(&device.lock_path, strings_list(&section->nodes)[0]);
    device.configured_shares = (unsigned)section->shares;
    device.ignores_memory = section->ignores_memory;
    if (section->memory_bytes || section->ignores_memory)
        device.memory_bytes = section->memory_bytes;

    strings_clear(&device.nodes);
    strings_add_all(&device.nodes, &section->nodes);
    array_each(node, &twin->nodes)
        strings_add_new(&device.nodes, *node);
    strings_add_new(&device.features, "gpu");
    array_each(feature, &section->features)
        strings_add_new(&device.features, *feature);
    if (section->pci && !device.nodes.count && !device.fault)
        device.fault = xformat("no GPU is at the PCI address %s; see the kernel log", section->pci);
    return device;
}

/* The node that no other part of its card has, or NULL. */
static const char *own_node(const struct device *device)
{
    if (device->part == PART_MIG)
        return device->nodes.items[device->nodes.count - 1];
    return device->part == PART_PARTITION ? device->nodes.items[0] : NULL;
}

struct match {
    const struct device *twin;
    bool is_of_one_part; /* and not of its whole card */
    bool is_of_several;  /* cards or parts, whose nodes the section lists together */
};

static struct match find_twin(const struct device_config *section, const struct devices *found)
{
    struct match match = { 0 };
    array_each(candidate, &found->list) {
        if (own_node(candidate) && strings_contain(&section->nodes, own_node(candidate)))
            match = (struct match){ candidate, true, match.twin != NULL };
    }
    if (match.twin)
        return match;
    array_each(candidate, &found->list) {
        bool is_by_name =
            !section->nodes.count && !section->pci && string_is(candidate->id, section->id);
        if (is_by_name || (section->pci && strcasecmp(candidate->pci, section->pci) == 0) ||
            (candidate->nodes.count && strings_contain(&section->nodes, candidate->nodes.items[0])))
            match =
                (struct match){ candidate, is_by_name && strchr(section->id, '.'),
                                match.is_of_several ||
                                    (match.twin && !string_is(match.twin->pci, candidate->pci)) };
    }
    return match;
}

static bool has_section(const struct agent_config *config, const char *id)
{
    array_each(section, &config->devices)
        if (string_is(section->id, id))
            return true;
    return false;
}

static void add_parts(const struct agent_config *config, const struct device_config *section,
                      const struct devices *found, device_set parts, struct devices *devices)
{
    unsigned number = 0;
    for (size_t i = 0; i < found->list.count; i++) {
        if (!device_set_has(parts, i))
            continue;
        auto_free char *id = device_name_part(section->id, number);
        if (number++ && has_section(config, id))
            continue;
        struct device part = apply(section, &found->list.items[i]);
        override(&part.id, id);
        devices_add(devices, part);
    }
}

static void add_whole(const struct device_config *section, const struct device *first,
                      struct devices *devices)
{
    struct device card = apply(section, first);
    if (card.part != PART_TILE && section->whole && !card.fault)
        card.fault =
            xstrdup("its driver has split it, and only tiles can be kept whole; undo that, "
                    "or take 'whole' out of its section");
    device_forget_part(&card);
    devices_add(devices, card);
}

/* A name such as gpu0.3 outlives its part when the card is split another way. */
static void add_unknown(const struct agent_config *config, const struct device_config *section,
                        const struct devices *found, struct devices *devices)
{
    struct device device = apply(section, &(struct device){ 0 });
    auto_free char *card = xstrndup(section->id, strcspn(section->id, "."));
    if (!section->nodes.count && !section->pci && !string_is(card, section->id) &&
        found->list.count && (devices_find(found, card) >= 0 || has_section(config, card)))
        device.fault = xformat("no part of a GPU was found by the name %s; give its section "
                               "the part's nodes, or remove it",
                               section->id);
    devices_add(devices, device);
}

void devices_add_sections(const struct agent_config *config, const struct devices *found,
                          struct devices *devices)
{
    array_each(section, &config->devices) {
        struct match match = find_twin(section, found);
        if (!match.twin) {
            add_unknown(config, section, found, devices);
            continue;
        }
        device_set parts = devices_of_card(found, (size_t)(match.twin - found->list.items));
        if (!match.twin->part || (match.is_of_one_part && !match.is_of_several))
            devices_add(devices, apply(section, match.twin));
        else if (section->whole || match.is_of_several)
            add_whole(section,
                      match.is_of_one_part ? match.twin
                                           : &found->list.items[__builtin_ctzll(parts)],
                      devices);
        else
            add_parts(config, section, found, parts, devices);
    }
}
