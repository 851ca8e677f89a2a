#include "agent/devices/usage.h"

#include "agent/devices/fdinfo.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <fcntl.h>
#include <stdlib.h>

enum {
    DEPTH_MAX = 64,
    PROCESSES_MAX = 1024, /* of one job */
    FDINFO_MAX_BYTES = 16384
};

/* What counts once, though it may be met often: a pid, or a DRM client. */
struct met {
    ARRAY(uint64_t) ids;
};

static bool is_new(struct met *met, uint64_t id)
{
    array_each(known, &met->ids)
        if (*known == id)
            return false;
    array_push(&met->ids, id);
    return true;
}

/* Gives -1 if there is no such process. Its name, in brackets, may hold anything. */
static pid_t parent_of(pid_t pid)
{
    auto_free char *path = xformat("/proc/%d/stat", pid), *stat = file_read_line(AT_FDCWD, path);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : -1;
}

static void add_process(struct gpu_usage *usage, pid_t pid, uint64_t bytes)
{
    pid = parent_of(pid);
    *(pid < 0 ? &usage->unseen_bytes : &usage->listed_bytes) += bytes;
    for (int depth = 0; pid > 1 && depth < DEPTH_MAX; depth++, pid = parent_of(pid)) {
        array_each(holder, &usage->holders) {
            if (holder->ancestor == pid) {
                holder->bytes += bytes;
                return;
            }
        }
    }
}

/* A process that both computes and draws is listed twice, each time with all that it holds. */
static void read_nvml(struct gpu_usage *usage, struct nvml *nvml, struct met *met)
{
    auto_strings struct strings lines = { 0 };
    size_t used_count = 0;
    (void)nvml_ask(nvml, "usage", usage->name, &lines);
    array_each(line, &lines) {
        const char *used = string_after(*line, "used "), *process = string_after(*line, "process ");
        char *bytes;
        pid_t pid = process ? (pid_t)strtol(process, &bytes, 10) : 0;
        if (used && used_count < COUNT_OF(usage->used_bytes))
            usage->used_bytes[used_count++] = strtoull(used, NULL, 10);
        else if (process && is_new(met, (uint64_t)pid))
            add_process(usage, pid, strtoull(bytes, NULL, 10));
    }
    usage->is_read = usage->has_used = used_count == COUNT_OF(usage->used_bytes);
}

static uint64_t read_clients(struct gpu_usage *usage, const char *root, const char *pid,
                             struct met *met)
{
    auto_free char *path = xformat("%s/proc/%s/fdinfo", root, pid);
    auto_close int folder_fd = folder_open(AT_FDCWD, path);
    auto_strings struct strings names = { 0 };
    uint64_t bytes = 0;
    (void)folder_list(folder_fd, ".", &names);
    array_each(name, &names) {
        auto_buffer struct buffer text = { 0 };
        struct drm_client client;
        if (file_read(folder_fd, *name, FDINFO_MAX_BYTES, &text) == 0 &&
            fdinfo_parse(buffer_text(&text), usage->name, &client) && is_new(met, client.id)) {
            bytes +=
                usage->part == PART_TILE ? client.tile_bytes[usage->part_number] : client.bytes;
            usage->lacks_sizes |= !client.has_sizes;
        }
    }
    return bytes;
}

static void add_children(const char *pid, struct strings *pids)
{
    auto_free char *folder = xformat("/proc/%s/task", pid);
    auto_strings struct strings threads = { 0 };
    (void)folder_list(AT_FDCWD, folder, &threads);
    array_each(thread, &threads) {
        auto_free char *path = xformat("%s/%s/children", folder, *thread),
                       *children = file_read_line(AT_FDCWD, path);
        strings_split(pids, children ? children : "", " ");
    }
}

/* Only amdgpu has such a file. */
static bool read_used(const char *root, const char *pci, uint64_t *ret_bytes)
{
    auto_free char *path = xformat("%s/sys/bus/pci/devices/%s/mem_info_vram_used", root, pci),
                   *text = file_read_line(AT_FDCWD, path);
    *ret_bytes = text ? strtoull(text, NULL, 10) : 0;
    return text != NULL;
}

static void read_fdinfo(struct gpu_usage *usage, const char *root, struct met *met)
{
    /* The card's figure says nothing about one of its partitions. */
    usage->has_used = !usage->part && read_used(root, usage->name, &usage->used_bytes[0]);
    array_each(holder, &usage->holders) {
        auto_free char *ancestor = xformat("%d", holder->ancestor);
        auto_strings struct strings pids = { 0 };
        add_children(ancestor, &pids);
        for (size_t i = 0; i < SMALLER(pids.count, PROCESSES_MAX); i++) {
            holder->bytes += read_clients(usage, root, pids.items[i], met);
            add_children(pids.items[i], &pids);
        }
        usage->listed_bytes += holder->bytes;
    }
    usage->has_used = usage->has_used && read_used(root, usage->name, &usage->used_bytes[1]);
    usage->is_read = true;
}

struct gpu_usage usage_of(const struct device *device)
{
    return (struct gpu_usage){ device->gauge,
                               xstrdup(device->gauge == GAUGE_NVML ? device->uuid : device->pci),
                               device->part, device->part_number };
}

void usage_read(struct gpu_usage *usage, const char *root, struct nvml *nvml)
{
    loop_expect_off("measuring GPU memory");
    struct met met = { 0 };
    if (usage->gauge == GAUGE_NVML)
        read_nvml(usage, nvml, &met);
    else
        read_fdinfo(usage, root, &met);
    free(met.ids.items);
}

void usage_clear(struct gpu_usage *usage)
{
    free(usage->name);
    free(usage->holders.items);
    *usage = (struct gpu_usage){ 0 };
}
