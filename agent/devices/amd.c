#include "agent/devices/amd.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AMDGPU_VERSION "/sys/module/amdgpu/version"
#define KFD_NODES "/sys/class/kfd/kfd/topology/nodes"

static char *render_node_of(const char *root, const struct kfd_node *node)
{
    return xformat("%s/dev/dri/renderD%" PRId64, root, node->minor);
}

/* A CPU has a node too, with a minor of 0. ROCm leaves out the GPUs that it cannot open. */
static void read_topology(const char *root, struct kfd_topology *topology)
{
    auto_strings struct strings names = { 0 };
    sysfs_list(root, KFD_NODES, &names);
    unsigned rank = 0;
    array_each(name, &names) {
        auto_free char *folder = xformat("%s" KFD_NODES "/%s", root, *name),
                       *properties = sysfs_read(folder, "/properties");
        struct kfd_node node = { .minor = sysfs_number(properties, "drm_render_minor "),
                                 .target = sysfs_number(properties, "gfx_target_version "),
                                 .rank = rank };
        if (node.minor <= 0)
            continue;
        unsigned location = (unsigned)sysfs_number(properties, "location_id ");
        snprintf(node.address, sizeof node.address, "%04x:%02x:%02x.%x",
                 (unsigned)sysfs_number(properties, "domain "), location >> 8 & 0xff,
                 location >> 3 & 0x1f, location & 7);
        node.folder = xstrdup(folder);
        array_push(&topology->nodes, node);
        auto_free char *render_node = render_node_of(root, &node);
        rank += access(render_node, R_OK | W_OK) == 0;
    }
    topology->is_read = true;
}

void kfd_topology_clear(struct kfd_topology *topology)
{
    array_each(node, &topology->nodes)
        free(node->folder);
    free(topology->nodes.items);
}

/* The first partition has the card's render node. Those of the others belong to no PCI device,
 * which tells them from the card's virtual functions. */
static bool is_on_card(const struct pci_device *pci, long minor, const struct kfd_node *node)
{
    if (node->minor == minor)
        return true;
    auto_free char *of_function =
        xformat(PCI_DEVICES "/%s/drm/renderD%" PRId64, node->address, node->minor);
    size_t slot_size = strlen(pci->address) - 1;
    return strncmp(node->address, pci->address, slot_size) == 0 && pci->address[slot_size] == '0' &&
           !sysfs_has(pci->root, of_function);
}

static void add_from_node(struct device device, const struct kfd_node *node,
                          struct devices *devices)
{
    unsigned target = (unsigned)node->target;
    auto_free char *name = xformat("gfx%u%x%x", target / 10000, target / 100 % 100, target % 100);
    if (node->target > 0) {
        strings_format(&device.features, "gpu-amd-%s", name);
        strings_format(&device.features, "arch-amd_gpu_%s", name);
    }
    device.rank.device = node->rank;
    devices_add(devices, device);
}

static struct device new_partition(const struct pci_device *pci, const struct device *card,
                                   const struct kfd_node *node, const char *mode)
{
    char *render_node = render_node_of(pci->root, node);
    bool is_first = string_is(render_node, card->nodes.items[0]);
    struct device part = device_new_part(card, PART_PARTITION, is_first ? NULL : node->folder);
    free(part.nodes.items[0]);
    part.nodes.items[0] = render_node;
    auto_free char *bank = sysfs_read(node->folder, "/mem_banks/0/properties");
    part.memory_bytes = (uint64_t)LARGER(sysfs_number(bank, "size_in_bytes "), 0);
    if (mode)
        strings_format(&part.features, "gpu-amd-%s", mode);
    return part;
}

void amd_add(const struct pci_device *pci, struct device *card, struct kfd_topology *topology,
             struct devices *devices)
{
    long minor = sysfs_add_render_node(pci, card);
    /* A card is known by its first node, which must not be the one that all cards share. */
    if (minor >= 0 && sysfs_has(pci->root, "/dev/kfd"))
        strings_format(&card->nodes, "%s/dev/kfd", pci->root);
    auto_free char *model = sysfs_read(pci->folder, "/product_name"),
                   *mode = sysfs_read(pci->folder, "/current_compute_partition");
    device_set_model(card, model);
    for (char *at = mode; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (mode) {
        auto_free char *memory_mode = sysfs_read(pci->folder, "/current_memory_partition");
        card->layout = xformat("%s %s", mode, memory_mode ? memory_mode : "");
    }
    /* The driver that comes with the kernel has no version of its own. */
    card->version_file = xformat(
        "%s%s", pci->root,
        sysfs_has(pci->root, AMDGPU_VERSION) ? AMDGPU_VERSION : "/proc/sys/kernel/osrelease");

    if (!topology->is_read)
        read_topology(pci->root, topology);
    ARRAY(const struct kfd_node *) own = { 0 };
    array_each(node, &topology->nodes)
        if (minor >= 0 && is_on_card(pci, minor, node))
            array_push(&own, node);
    /* A container may be able to read the node of only one partition. */
    bool is_split = own.count > 1 || (mode && string_ends_with(mode, "px") && *mode != 's');
    array_each(node, &own)
        add_from_node(is_split ? new_partition(pci, card, *node, mode) : device_copy(card), *node,
                      devices);
    if (!own.count)
        devices_add(devices, device_copy(card));
    free(own.items);
}
