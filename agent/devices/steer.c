#include "agent/devices/steer.h"

#include <stdlib.h>

#define MASK "ZE_AFFINITY_MASK"
#define HIERARCHY "ZE_FLAT_DEVICE_HIERARCHY"
#define ROCM_DEVICES "ROCR_VISIBLE_DEVICES"

static bool holds_part(const struct devices *devices, device_set held, enum part_kind kind)
{
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(held, i) && devices->list.items[i].part == kind)
            return true;
    return false;
}

/* The rank of an Intel GPU among only the cards that are held. */
static struct device_rank rank_among(const struct devices *devices, device_set held,
                                     const struct device *device)
{
    struct device_rank rank = { 0 };
    device_set counted = 0;
    for (size_t i = 0; i < devices->list.count; i++) {
        const struct device *other = &devices->list.items[i];
        if (!device_set_has(held & ~counted, i) || !other->tile_count ||
            other->rank.device >= device->rank.device)
            continue;
        counted |= devices_of_card(devices, i);
        rank.device++;
        rank.tile += other->tile_count;
    }
    return rank;
}

/* In the COMPOSITE hierarchy a mask's entry is CARD or CARD.TILE. In the others, it counts the
 * tiles of all cards in one row. */
static void add_entries(const struct device *device, struct device_rank rank, bool is_composite,
                        struct strings *entries)
{
    if (device->part == PART_TILE && is_composite)
        strings_format(entries, "%u.%u", rank.device, device->part_number);
    else if (device->part == PART_TILE)
        strings_format(entries, "%u", rank.tile + device->part_number);
    else if (is_composite)
        strings_format(entries, "%u", rank.device);
    else
        for (unsigned tile = 0; tile < device->tile_count; tile++)
            strings_format(entries, "%u", rank.tile + tile);
}

/* A test's own mask counts the devices that it holds from 0. One that cannot be meant so stands. */
static bool choose_entries(const char *mask, const struct strings *entries, struct strings *chosen)
{
    auto_strings struct strings indexes = { 0 };
    strings_split(&indexes, mask, ", ");
    if (!indexes.count || string_is(mask, "default")) {
        strings_add_all(chosen, entries);
        return true;
    }
    array_each(text, &indexes) {
        char *end;
        unsigned long index = strtoul(*text, &end, 10);
        if (*end || index >= entries->count)
            return false;
        strings_add(chosen, entries->items[index]);
    }
    return true;
}

/* The tiles of a card share its node, so only the mask keeps them apart. */
static void steer_to_tiles(const struct devices *devices, device_set held, bool are_others_hidden,
                           const struct environment *environment, struct strings *out)
{
    bool is_composite = string_is(environment_get(environment, HIERARCHY), "COMPOSITE");
    auto_strings struct strings entries = { 0 }, chosen = { 0 };
    for (size_t i = 0; i < devices->list.count; i++) {
        const struct device *device = &devices->list.items[i];
        if (device_set_has(held, i) && device->tile_count)
            add_entries(device,
                        are_others_hidden ? rank_among(devices, held, device) : device->rank,
                        is_composite, &entries);
    }
    const Rrun__Variable *own = environment_find(environment, MASK);
    if ((own && own->unset) || !choose_entries(own ? text_of(own->value) : "", &entries, &chosen))
        return;
    auto_free char *mask = strings_join(&chosen, ",");
    strings_format(out, MASK "=%s", mask);
    /* It is a PVC's default, but the driver takes that from whichever GPU it finds first. */
    if (!environment_find(environment, HIERARCHY))
        strings_add(out, HIERARCHY "=FLAT");
}

/* By index, since the partitions of a card can have the same UUID. */
static void steer_to_partitions(const struct devices *devices, device_set held, struct strings *out)
{
    auto_strings struct strings indexes = { 0 };
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(held, i) && strings_contain(&devices->list.items[i].features, "amd"))
            strings_format(&indexes, "%u", devices->list.items[i].rank.device);
    auto_free char *list = strings_join(&indexes, ",");
    strings_format(out, ROCM_DEVICES "=%s", list);
}

void devices_steer(const struct devices *devices, device_set held, bool are_others_hidden,
                   const struct environment *environment, struct strings *out)
{
    if (holds_part(devices, held, PART_TILE))
        steer_to_tiles(devices, held, are_others_hidden, environment, out);
    if (!are_others_hidden && holds_part(devices, held, PART_PARTITION) &&
        !environment_find(environment, ROCM_DEVICES))
        steer_to_partitions(devices, held, out);
}
