#include "agent/devices/nvidia.h"

#include "base/files.h"
#include "base/process.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MODPROBE_TIMEOUT_MS = 30000
};

void nvidia_add(const struct pci_device *pci, struct device *card, struct devices *devices)
{
    auto_free char *path = xformat(NVIDIA_GPUS "/%s/information", pci->address);
    auto_free char *information = sysfs_read(pci->root, path),
                   *minor = sysfs_labelled(information, "Device Minor:"),
                   *model = sysfs_labelled(information, "Model:"),
                   *excluded = sysfs_labelled(information, "GPU Excluded:");
    device_set_model(card, model);
    if (!minor) {
        card->fault = xstrdup("NVIDIA's kernel driver does not have it; load the nvidia module, "
                              "and see the kernel log");
    } else {
        card->uuid = sysfs_labelled(information, "GPU UUID:");
        card->version_file = xformat("%s/sys/module/nvidia/version", pci->root);
        strings_format(&card->nodes, "%s/dev/nvidia%s", pci->root, minor);
        strings_format(&card->nodes, "%s/dev/nvidiactl", pci->root);
        strings_format(&card->nodes, "%s/dev/nvidia-uvm", pci->root);
        if (!card->lock_path)
            card->lock_path = xstrdup(card->nodes.items[0]);
    }
    if (minor && string_is(excluded, "Yes"))
        card->fault = xstrdup("NVIDIA's kernel driver excludes it; take it off the module's "
                              "NVreg_ExcludedGpus");
    devices_add(devices, device_copy(card));
}

static const char *minor_of(const struct device *card)
{
    return strrchr(card->nodes.items[0], '/') + strlen("/nvidia");
}

/* NVIDIA's nodes do not exist after a boot. CUDA has this setuid program make them on first use,
 * which it cannot do from a sandbox. A node that is still missing becomes the device's fault. */
static void run_modprobe(const char *root, const char *options)
{
    auto_strings struct strings words = { 0 };
    strings_format(&words, "%s/usr/bin/nvidia-modprobe", root);
    strings_split(&words, options, " ");
    auto_buffer struct buffer output = { 0 };
    struct error ignored;
    if (access(words.items[0], X_OK) == 0)
        (void)process_capture(strings_list(&words), MODPROBE_TIMEOUT_MS, &output, &ignored);
}

static void make_nodes(const char *root, struct device *card)
{
    if (access(card->nodes.items[0], F_OK) < 0 || !sysfs_has(root, "/dev/nvidiactl")) {
        auto_free char *options = xformat("-c 255 -c %s", minor_of(card)); /* 255 is nvidiactl */
        run_modprobe(root, options);
    }
    if (!sysfs_has(root, "/dev/nvidia-uvm"))
        run_modprobe(root, "-u -c 0");
    static const char *const optional[] = { "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset" };
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (sysfs_has(root, optional[i]))
            strings_format(&card->nodes, "%s%s", root, optional[i]);
}

/* MIG cuts a card into GPU instances, which have memory of their own, and each of those into
 * compute instances. A test gets a compute instance, and needs the capability nodes of both. */
struct instance {
    unsigned gpu_id, compute_id;
    char *gpu_node, *compute_node;
};

struct instances {
    ARRAY(struct instance) list;
    struct buffer stamp; /* changes when one is made, or opens or closes to this process */
};

static char *find_capability(const char *root, const char *folder, struct buffer *stamp)
{
    auto_free char *file = xformat("%s/access", folder), *text = sysfs_read(root, file),
                   *path = xformat("%s%s", root, file), *options = xformat("-f %s", file);
    int64_t minor = sysfs_number(text, "DeviceFileMinor:");
    char *node = xformat("%s/dev/" NVIDIA_CAPABILITY "%" PRId64, root, minor);
    if (access(node, F_OK) < 0)
        run_modprobe(root, options);
    struct stat info = { 0 };
    (void)stat(path, &info);
    buffer_format(stamp, "%" PRId64 ":%" PRId64 ":%d,", minor, file_time_ns(info.st_ctim),
                  access(node, R_OK));
    return node;
}

static void find_instances(const char *root, const struct device *card, struct instances *ret)
{
    auto_free char *top = xformat("/proc/driver/nvidia/capabilities/gpu%s/mig", minor_of(card));
    auto_strings struct strings gpu_names = { 0 };
    sysfs_list(root, top, &gpu_names);
    array_each(gpu_name, &gpu_names) {
        auto_free char *gpu_folder = xformat("%s/%s", top, *gpu_name);
        auto_strings struct strings names = { 0 };
        sysfs_list(root, gpu_folder, &names);
        array_each(name, &names) {
            if (!string_after(*gpu_name, "gi") || !string_after(*name, "ci"))
                continue;
            auto_free char *folder = xformat("%s/%s", gpu_folder, *name);
            struct instance instance = { (unsigned)strtoul(*gpu_name + 2, NULL, 10),
                                         (unsigned)strtoul(*name + 2, NULL, 10) };
            instance.gpu_node = find_capability(root, gpu_folder, &ret->stamp);
            instance.compute_node = find_capability(root, folder, &ret->stamp);
            array_push(&ret->list, instance);
        }
    }
}

static void instances_clear(struct instances *instances)
{
    array_each(instance, &instances->list) {
        free(instance->gpu_node);
        free(instance->compute_node);
    }
    free(instances->list.items);
    buffer_clear(&instances->stamp);
}

/* Gives false if NVML does not show it, as when it is another container's or another job's. */
static bool add_instance(const struct device *card, const struct instances *all,
                         const struct instance *instance, const char *answer,
                         struct devices *devices)
{
    auto_free char *label = xformat("instance %u %u ", instance->gpu_id, instance->compute_id),
                   *line = sysfs_labelled(answer, label);
    char *model = line ? strchr(line, ' ') : NULL;
    if (!model)
        return false;
    struct device part = device_new_part(
        card, PART_MIG, instance == all->list.items ? NULL : instance->compute_node);
    part.part_number = instance->gpu_id;
    free(part.layout);
    part.layout = xstrdup(line);
    free(part.uuid);
    part.uuid = xstrndup(line, (size_t)(model - line));
    strings_add(&part.nodes, instance->gpu_node);
    strings_add(&part.nodes, instance->compute_node);

    unsigned sharers = 1;
    array_each(other, &all->list)
        sharers += other != instance && other->gpu_id == instance->gpu_id;
    part.memory_bytes = strtoull(model, &model, 10) / sharers;
    part.shares_memory = sharers > 1;
    device_set_model(&part, string_trim(model));
    const char *profile = strstr(model, " MIG ");
    if (profile)
        strings_format(&part.features, "mig-%s", profile + strlen(" MIG "));
    devices_add(devices, part);
    return true;
}

static void take_answer(struct device *card, const char *answer)
{
    char *uuid = sysfs_labelled(answer, "uuid ");
    if (uuid) {
        free(card->uuid);
        card->uuid = uuid;
    }
    card->memory_bytes = (uint64_t)LARGER(sysfs_number(answer, "memory "), 0);
    auto_free char *capability = sysfs_labelled(answer, "capability ");
    if (capability) {
        strings_format(&card->features, "sm_%s", capability);
        strings_format(&card->features, "arch-nvidia_gpu_sm_%s", capability);
    }
}

static void take_modes(struct device *card, const struct strings *lines)
{
    static const struct {
        const char *line, *fault;
    } faults[] = {
        { "error mismatch", "NVIDIA's libraries and its kernel driver are of different versions, "
                            "as after an update; reboot, or load the nvidia module again" },
        { "error lost", "NVML says that it has fallen off the bus; reset it, or reboot" },
        { "compute prohibited",
          "its compute mode is prohibited; allow it with 'nvidia-smi -c DEFAULT'" },
    };
    for (size_t i = 0; i < COUNT_OF(faults) && !card->fault; i++)
        if (strings_contain(lines, faults[i].line))
            card->fault = xstrdup(faults[i].fault);
    card->is_lost = strings_contain(lines, "error lost");
    /* MIG has no such mode. */
    card->takes_one_process =
        strings_contain(lines, "compute exclusive") && !strings_contain(lines, "mig on");
    card->layout = lines->count ? xstrdup("whole") : NULL;
}

static void complete_card(const char *root, struct nvml_facts *facts, struct device *card,
                          struct devices *devices)
{
    make_nodes(root, card);
    struct instances instances = { 0 };
    auto_strings struct strings lines = { 0 };
    if (access(card->nodes.items[0], R_OK | W_OK) == 0) {
        find_instances(root, card, &instances);
        nvml_facts_get(facts, card, buffer_text(&instances.stamp), &lines);
    }
    auto_free char *answer = strings_join(&lines, "\n");
    take_answer(card, answer);
    take_modes(card, &lines);
    bool is_split = false;
    array_each(instance, &instances.list)
        is_split |= add_instance(card, &instances, instance, answer, devices);
    /* /proc stands in only for an NVML that does not answer. */
    bool is_in_mig_mode =
        lines.count ? strings_contain(&lines, "mig on") : instances.list.count > 0;
    if (is_in_mig_mode && !is_split && !card->fault)
        card->fault = xstrdup(
            !lines.count ? "it is in MIG mode, and NVML does not name its instances; make sure "
                           "that libnvidia-ml.so.1 is installed and that nvidia-smi works"
            : instances.list.count
                ? "it is in MIG mode, and none of its instances is open to this agent; pass "
                  "one's nodes in /dev/nvidia-caps to this container"
                : "it is in MIG mode and has no compute instance; make some with 'nvidia-smi mig "
                  "-cgi PROFILE -C', or turn MIG off");
    /* No file shows that such a fault was mended. */
    if (card->fault)
        nvml_facts_forget(facts, card);
    if (!is_split)
        devices_add(devices, device_copy(card));
    instances_clear(&instances);
}

void nvidia_complete(const char *root, struct nvml_facts *facts, struct devices *devices)
{
    if (!devices_have_nvidia(devices))
        return;
    struct devices complete = { 0 };
    array_each(device, &devices->list) {
        if (device->uuid && !device->fault)
            complete_card(root, facts, device, &complete);
        else
            devices_add(&complete, device_copy(device));
    }
    devices_clear(devices);
    *devices = complete;
}
