#include "agent/devices/granted.h"

#include "base/units.h"

/* Slurm counts in the order of the nodes. Beside NVIDIA's GPUs it does not count a built-in one.
 * It counts MIG instances and partitions, but not tiles, which have no node of their own. */
static size_t number_devices(const struct devices *devices, bool by_node, size_t *order)
{
    const struct device *all = devices->list.items;
    bool only_nvidia = false;
    array_each(device, &devices->list)
        only_nvidia |= strings_contain(&device->features, "nvidia");
    size_t count = 0;
    for (size_t i = 0; i < devices->list.count; i++) {
        if ((only_nvidia && !strings_contain(&all[i].features, "nvidia")) ||
            (all[i].part == PART_TILE && (devices_of_card(devices, i) & (device_set_of(i) - 1))))
            continue;
        size_t place = count++;
        for (; by_node && place && all[i].nodes.count &&
               (!all[order[place - 1]].nodes.count ||
                strverscmp(all[order[place - 1]].nodes.items[0], all[i].nodes.items[0]) > 0);
             place--)
            order[place] = order[place - 1];
        order[place] = i;
    }
    return count;
}

int devices_keep_granted(struct devices *devices, const struct agent_config *config,
                         struct error *err)
{
    auto_strings struct strings words = { 0 };
    if (!string_is(config->granted, "none"))
        strings_split(&words, config->granted, ",");
    size_t order[DEVICES_MAX], count = number_devices(devices, !config->devices.count, order);
    device_set open_ones = 0, numbered = 0;
    for (size_t i = 0; i < count && words.count; i++)
        open_ones |=
            device_is_open_to_us(&devices->list.items[order[i]]) ? device_set_of(order[i]) : 0;
    /* Where the other devices are closed to us, the numbers may start again at 0. */
    bool is_confined = (size_t)__builtin_popcountll(open_ones) == words.count;
    array_each(word, &words) {
        int64_t number;
        if (units_parse_integer(*word, 0, INT32_MAX, &number, err) < 0)
            return error_context(err, "--granted");
        if ((size_t)number < count)
            numbered |= device_set_of(order[number]);
        else if (count && !is_confined)
            return error_set(err, 0,
                             "GPU %s was granted, but the agent knows only %zu\n"
                             "list them as [device] sections, in the scheduler's order",
                             *word, count);
    }
    device_set kept = is_confined ? open_ones : numbered;
    for (size_t i = 0; i < devices->list.count; i++)
        if (device_set_has(kept, i) && devices->list.items[i].part == PART_TILE)
            kept |= devices_of_card(devices, i);
    devices_keep(devices, kept);
    return 0;
}
