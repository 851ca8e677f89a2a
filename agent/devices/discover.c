#include "agent/devices/discover.h"

#include "base/files.h"
#include "base/log.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define PCI_DEVICES "/sys/bus/pci/devices"
#define NVIDIA_GPUS "/proc/driver/nvidia/gpus"
#define AMDGPU_VERSION "/sys/module/amdgpu/version"
#define KFD_NODES "/sys/class/kfd/kfd/topology/nodes"

enum {
    VENDOR_NVIDIA = 0x10de,
    VENDOR_INTEL = 0x8086,
    VENDOR_AMD = 0x1002,
    CLASS_DISPLAY = 0x03,
    CLASS_ACCELERATOR = 0x12
};

struct pci_device {
    const char *root, *address;
    char *folder; /* in sysfs */
    unsigned product;
};

static char *read_text(const char *folder, const char *name)
{
    auto_free char *path = xformat("%s%s", folder, name);
    return file_read_line(AT_FDCWD, path);
}

static unsigned read_hex(const char *folder, const char *name)
{
    auto_free char *text = read_text(folder, name);
    return text ? (unsigned)strtoul(text, NULL, 16) : 0;
}

static void list_names(const char *folder, const char *name, struct strings *names)
{
    auto_free char *path = xformat("%s%s", folder, name);
    (void)folder_list(AT_FDCWD, path, names);
}

/* The rest of the line that starts with `label`, or NULL. */
static char *labelled(const char *text, const char *label)
{
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, text ? text : "", "\n");
    array_each(line, &lines)
        if (string_after(*line, label))
            return xstrdup(string_trim(*line + strlen(label)));
    return NULL;
}

static void add_node_if_present(const struct pci_device *pci, const char *node,
                                struct device *device)
{
    auto_free char *path = xformat("%s%s", pci->root, node);
    if (access(path, F_OK) == 0)
        strings_add(&device->nodes, path);
}

/* Gives the render node's minor number, or -1. */
static long add_render_node(const struct pci_device *pci, struct device *device)
{
    auto_strings struct strings names = { 0 };
    list_names(pci->folder, "/drm", &names);
    array_each(name, &names) {
        const char *minor = string_after(*name, "renderD");
        if (minor) {
            strings_format(&device->nodes, "%s/dev/dri/%s", pci->root, *name);
            return strtol(minor, NULL, 10);
        }
    }
    device->fault = xstrdup("no working kernel driver has it; see the kernel log");
    return -1;
}

static void describe_nvidia(const struct pci_device *pci, struct device *device)
{
    auto_free char *path = xformat(NVIDIA_GPUS "/%s/information", pci->address);
    auto_free char *information = read_text(pci->root, path),
                   *minor = labelled(information, "Device Minor:");
    if (!minor) {
        device->fault = xstrdup("NVIDIA's kernel driver does not have it; load the nvidia module, "
                                "and see the kernel log");
        return;
    }
    device->model = labelled(information, "Model:");
    device->uuid = labelled(information, "GPU UUID:");
    device->version_file = xformat("%s/sys/module/nvidia/version", pci->root);
    strings_format(&device->nodes, "%s/dev/nvidia%s", pci->root, minor);
    strings_format(&device->nodes, "%s/dev/nvidiactl", pci->root);
    strings_format(&device->nodes, "%s/dev/nvidia-uvm", pci->root);
    add_node_if_present(pci, "/dev/nvidia-uvm-tools", device);
    add_node_if_present(pci, "/dev/nvidia-modeset", device);
}

static void describe_intel(const struct pci_device *pci, struct device *device)
{
    /* By the first digits of the PCI product id. */
    static const struct {
        unsigned product;
        const char *family;
    } families[] = { { 0x9a, "gen12" }, { 0x4c, "gen12" }, { 0x46, "gen12" }, { 0xa7, "gen12" },
                     { 0x49, "dg1" },   { 0x56, "dg2" },   { 0x0b, "pvc" },   { 0xe2, "bmg" } };
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (pci->product >> 8 == families[i].product)
            strings_format(&device->features, "gpu-intel-%s", families[i].family);
    add_render_node(pci, device);
}

static void describe_amd(const struct pci_device *pci, struct device *device)
{
    long minor = add_render_node(pci, device);
    add_node_if_present(pci, "/dev/kfd", device);
    device->model = read_text(pci->folder, "/product_name");
    /* The driver that comes with the kernel has no version of its own. */
    auto_free char *own = read_text(pci->root, AMDGPU_VERSION);
    device->version_file =
        xformat("%s%s", pci->root, own ? AMDGPU_VERSION : "/proc/sys/kernel/osrelease");

    auto_strings struct strings nodes = { 0 };
    list_names(pci->root, KFD_NODES, &nodes);
    array_each(node, &nodes) {
        auto_free char *path = xformat(KFD_NODES "/%s/properties", *node),
                       *properties = read_text(pci->root, path);
        auto_free char *its_minor = labelled(properties, "drm_render_minor "),
                       *target = labelled(properties, "gfx_target_version ");
        if (!its_minor || !target || strtol(its_minor, NULL, 10) != minor)
            continue;
        unsigned long version = strtoul(target, NULL, 10);
        strings_format(&device->features, "gpu-amd-gfx%lu%lx%lx", version / 10000,
                       version / 100 % 100, version % 100);
    }
}

static const struct vendor {
    unsigned id;
    const char *feature, *name;
    void (*describe)(const struct pci_device *pci, struct device *device);
} vendors[] = {
    { VENDOR_NVIDIA, "nvidia", "NVIDIA", describe_nvidia },
    { VENDOR_INTEL, "intel", "Intel", describe_intel },
    { VENDOR_AMD, "amd", "AMD", describe_amd },
};

static bool is_bound_to(const char *folder, const char *name)
{
    auto_free char *link = path_join(folder, "driver"), *driver = file_read_link(AT_FDCWD, link);
    return driver && string_is(path_name(driver), name);
}

static void add_device(const struct pci_device *pci, const struct vendor *vendor,
                       struct devices *devices)
{
    struct device device = { .pci = xstrdup(pci->address) };
    strings_add(&device.features, "gpu");
    strings_add(&device.features, vendor->feature);
    strings_format(&device.features, "gpu-%s", vendor->feature);
    vendor->describe(pci, &device);
    if (!device.model || !device.model[0]) {
        free(device.model);
        device.model = xformat("%s GPU 0x%04x", vendor->name, pci->product);
    }
    const char *lockable =
        access(pci->folder, F_OK) == 0 ? pci->folder : strings_list(&device.nodes)[0];
    device.lock_path = lockable ? xstrdup(lockable) : NULL;
    array_push(&devices->list, device);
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
    if (has_node(device) || (device->fault && !is_bound_to(folder, "nvidia")))
        return false;
    array_each(other, &devices->list)
        for (size_t i = 0; i < COUNT_OF(vendors); i++)
            if (has_node(other) && strings_contain(&other->features, vendors[i].feature) &&
                strings_contain(&device->features, vendors[i].feature))
                return true;
    return false;
}

static void name_own_devices(const char *root, struct devices *devices)
{
    device_set own = 0;
    for (size_t i = 0; i < devices->list.count; i++)
        if (!is_another_containers(root, devices, &devices->list.items[i]))
            own |= device_set_of(i);
    devices_keep(devices, own);
    for (size_t i = 0; i < devices->list.count; i++)
        devices->list.items[i].id = xformat("gpu%zu", i);
}

void devices_discover(const char *root, struct devices *devices)
{
    /* Some containers show NVIDIA's driver but no PCI bus. */
    auto_strings struct strings addresses = { 0 }, nvidia = { 0 };
    list_names(root, PCI_DEVICES, &addresses);
    list_names(root, NVIDIA_GPUS, &nvidia);
    array_each(address, &nvidia)
        strings_add_new(&addresses, *address);
    strings_sort(&addresses);

    array_each(address, &addresses) {
        auto_free char *folder = xformat("%s" PCI_DEVICES "/%s", root, *address);
        bool is_nvidia = strings_contain(&nvidia, *address);
        unsigned class = is_nvidia ? CLASS_DISPLAY : read_hex(folder, "/class") >> 16;
        if ((class != CLASS_DISPLAY && class != CLASS_ACCELERATOR) ||
            is_bound_to(folder, "vfio-pci") ||
            is_bound_to(folder, "pci-stub")) /* a virtual machine's */
            continue;
        unsigned vendor_id = is_nvidia ? VENDOR_NVIDIA : read_hex(folder, "/vendor");
        struct pci_device pci = { root, *address, folder, read_hex(folder, "/device") };
        /* AMD's compute cards are "accelerators", but Intel's accelerators are not GPUs. */
        for (size_t i = 0; i < COUNT_OF(vendors); i++) {
            if (vendors[i].id != vendor_id || (class != CLASS_DISPLAY && vendor_id != VENDOR_AMD))
                continue;
            if (devices->list.count < DEVICES_MAX)
                add_device(&pci, &vendors[i], devices);
            else
                say("the GPU at %s is left out: a host can have at most %d", *address, DEVICES_MAX);
        }
    }
    name_own_devices(root, devices);
}
