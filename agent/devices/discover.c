#include "agent/devices/discover.h"

#include "agent/devices/amd.h"
#include "agent/devices/intel.h"
#include "agent/devices/nvidia.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    VENDOR_NVIDIA = 0x10de,
    VENDOR_INTEL = 0x8086,
    VENDOR_AMD = 0x1002,
    CLASS_DISPLAY = 0x03,
    CLASS_ACCELERATOR = 0x12
};

static const struct vendor {
    unsigned id;
    const char *feature, *name;
} vendors[] = {
    { VENDOR_NVIDIA, "nvidia", "NVIDIA" },
    { VENDOR_INTEL, "intel", "Intel" },
    { VENDOR_AMD, "amd", "AMD" },
};

static unsigned read_hex(const char *folder, const char *name)
{
    auto_free char *text = sysfs_read(folder, name);
    return text ? (unsigned)strtoul(text, NULL, 16) : 0;
}

static void add_card(const struct pci_device *pci, const struct vendor *vendor,
                     struct kfd_topology *topology, struct devices *devices)
{
    struct device card = { .pci = xstrdup(pci->address),
                           .model = xformat("%s GPU 0x%04x", vendor->name, pci->product),
                           .lock_path = sysfs_has(pci->folder, "") ? xstrdup(pci->folder) : NULL };
    strings_add(&card.features, "gpu");
    strings_add(&card.features, vendor->feature);
    strings_format(&card.features, "gpu-%s", vendor->feature);
    if (vendor->id == VENDOR_NVIDIA)
        nvidia_add(pci, &card, devices);
    else if (vendor->id == VENDOR_INTEL)
        intel_add(pci, &card, devices);
    else
        amd_add(pci, &card, topology, devices);
    device_clear(&card);
}

static bool has_node(const struct device *device)
{
    return device->nodes.count && access(device->nodes.items[0], F_OK) == 0;
}

/* A container sees all of the machine's GPUs in sysfs, but has the nodes of only some. NVIDIA's
 * runtime also hides the others in /proc. With no GPU of a vendor at hand, something is wrong. */
static bool is_another_containers(const char *root, const struct devices *devices,
                                  const struct device *device)
{
    auto_free char *folder = xformat("%s" PCI_DEVICES "/%s", root, device->pci);
    if (has_node(device) || (device->fault && !sysfs_is_bound_to(folder, "nvidia")))
        return false;
    array_each(other, &devices->list)
        for (size_t i = 0; i < COUNT_OF(vendors); i++)
            if (has_node(other) && strings_contain(&other->features, vendors[i].feature) &&
                strings_contain(&device->features, vendors[i].feature))
                return true;
    return false;
}

static void keep_own_devices(const char *root, struct devices *devices)
{
    device_set own = 0;
    for (size_t i = 0; i < devices->list.count; i++)
        if (!is_another_containers(root, devices, &devices->list.items[i]))
            own |= device_set_of(i);
    devices_keep(devices, own);
}

/* Splitting a card changes no other card's name. */
static void name_devices(struct devices *devices)
{
    unsigned cards = 0, parts = 0;
    array_each(device, &devices->list) {
        bool is_next_card = !cards || !string_is(device->pci, device[-1].pci);
        cards += is_next_card;
        parts = is_next_card ? 0 : parts + 1;
        auto_free char *card_id = xformat("gpu%u", cards - 1);
        device->id = device_name_part(card_id, parts);
    }
}

static void find_cards(const char *root, struct devices *devices)
{
    /* Some containers show NVIDIA's driver but no PCI bus. */
    auto_strings struct strings addresses = { 0 }, nvidia = { 0 };
    sysfs_list(root, PCI_DEVICES, &addresses);
    sysfs_list(root, NVIDIA_GPUS, &nvidia);
    array_each(address, &nvidia)
        strings_add_new(&addresses, *address);
    strings_sort(&addresses);

    struct kfd_topology topology = { 0 };
    array_each(address, &addresses) {
        auto_free char *folder = xformat("%s" PCI_DEVICES "/%s", root, *address);
        bool is_nvidia = strings_contain(&nvidia, *address);
        unsigned class = is_nvidia ? CLASS_DISPLAY : read_hex(folder, "/class") >> 16;
        if ((class != CLASS_DISPLAY && class != CLASS_ACCELERATOR) ||
            sysfs_is_bound_to(folder, "vfio-pci") ||
            sysfs_is_bound_to(folder, "pci-stub")) /* a virtual machine's */
            continue;
        unsigned vendor_id = is_nvidia ? VENDOR_NVIDIA : read_hex(folder, "/vendor");
        struct pci_device pci = { root, *address, folder, read_hex(folder, "/device") };
        /* AMD's compute cards are "accelerators", but Intel's accelerators are not GPUs. */
        for (size_t i = 0; i < COUNT_OF(vendors); i++)
            if (vendors[i].id == vendor_id && (class == CLASS_DISPLAY || vendor_id == VENDOR_AMD))
                add_card(&pci, &vendors[i], &topology, devices);
    }
    kfd_topology_clear(&topology);
}

void devices_discover(const char *root, struct nvml_facts *facts, struct devices *devices)
{
    find_cards(root, devices);
    keep_own_devices(root, devices);
    intel_rank(devices);
    nvidia_complete(root, facts, devices);
    name_devices(devices);
}
