#include "sandbox/crash/core_memory.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/strings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMAPS_MAX_BYTES = 128 * 1024 * 1024,
    SEGMENTS_MAX = 60000, /* below PN_XNUM */
    PAGES_AT_ONCE = 4096,
    CHUNK_BYTES = 1024 * 1024,
    WRITING_MAX_MS = 30000
};
#define PAGE_IS_PRESENT (1ULL << 63)
#define PAGE_IS_SWAPPED (1ULL << 62)

struct region {
    const struct mapping *mapping;
    uint64_t resident_bytes, own_bytes, swapped_bytes; /* own: not the mapped file's */
    bool is_shared, is_unfit, is_first;
};

struct regions {
    ARRAY(struct region) list;
};

struct memory_writer {
    int fd, pagemap_fd;
    pid_t tid;
    uint64_t max_bytes, page_bytes, deadline_ms;
    struct core_memory *out;
};

static void take_detail(struct region *region, const char *line)
{
    const char *rest;
    if ((rest = string_after(line, "Rss:")))
        region->resident_bytes = strtoull(rest, NULL, 10) * 1024;
    if ((rest = string_after(line, "Anonymous:")))
        region->own_bytes = strtoull(rest, NULL, 10) * 1024;
    if ((rest = string_after(line, "Swap:")))
        region->swapped_bytes = strtoull(rest, NULL, 10) * 1024;
    if ((rest = string_after(line, "VmFlags:"))) {
        region->is_shared = strstr(rest, " sh") || strstr(rest, " ms");
        /* A driver's pages, and those that the process has asked to keep out of cores. */
        region->is_unfit = strstr(rest, " io") || strstr(rest, " pf") || strstr(rest, " mm") ||
                           strstr(rest, " dd");
    }
}

static void read_regions(pid_t tid, const struct maps *maps, struct regions *out)
{
    auto_free char *path = xformat("/proc/%d/smaps", tid);
    auto_buffer struct buffer text = { 0 };
    (void)file_read(AT_FDCWD, path, SMAPS_MAX_BYTES, &text);
    const struct mapping *next = maps->list.items, *end = next + maps->list.count;
    char *rest = text.data;
    for (char *line, *after; (line = strsep(&rest, "\n"));) {
        uint64_t start = strtoull(line, &after, 16);
        while (*after == '-' && next < end && next->start < start)
            next++;
        if (*after == '-')
            array_push(&out->list,
                       (struct region){ next < end && next->start == start ? next : NULL,
                                        .is_unfit = true });
        else if (out->list.count)
            take_detail(&out->list.items[out->list.count - 1], line);
    }
}

/* Not every driver marks its mappings, so their names count too. */
static bool is_of_device(const struct mapping *mapping)
{
    static const char *const memory[] = { "/dev/zero", "/dev/zero (deleted)", "/dev/shm/*", NULL };
    static const char *const devices[] = { "/dev/*",       "/sys/*",          "/dmabuf*", "/i915*",
                                           "anon_inode:*", "/drm mm object*", NULL };
    return string_matches_any(mapping->path, devices) && !string_matches_any(mapping->path, memory);
}

static int by_urgency(const void *a, const void *b)
{
    const struct region *left = a, *right = b;
    uint64_t left_bytes = left->resident_bytes + left->swapped_bytes,
             right_bytes = right->resident_bytes + right->swapped_bytes;
    if (left->is_first != right->is_first)
        return left->is_first ? -1 : 1;
    return (left_bytes > right_bytes) - (left_bytes < right_bytes);
}

static bool can_go_on(const struct memory_writer *writer)
{
    return writer->out->segments.count < SEGMENTS_MAX && clock_ms() < writer->deadline_ms &&
           writer->out->end + writer->page_bytes <= writer->max_bytes;
}

/* What follows the mapping's last segment directly is added to it. */
static void add_segment(const struct memory_writer *writer, const struct mapping *mapping,
                        uint64_t start, uint64_t size, bool is_zero)
{
    struct core_memory *out = writer->out;
    Elf64_Phdr *last = out->segments.count ? &out->segments.items[out->segments.count - 1] : NULL;
    if (!last || start == mapping->start || last->p_vaddr + last->p_memsz != start ||
        (!is_zero && last->p_filesz != last->p_memsz)) {
        Elf64_Word flags = PF_R | (mapping->writable ? PF_W : 0) | (mapping->executable ? PF_X : 0);
        array_push(&out->segments, (Elf64_Phdr){ PT_LOAD, flags, out->end, start, .p_align = 1 });
        last = &out->segments.items[out->segments.count - 1];
    }
    last->p_memsz += size;
    last->p_filesz += is_zero ? 0 : size;
    out->end += is_zero ? 0 : size;
}

static void copy_range(struct memory_writer *writer, const struct mapping *mapping, uint64_t start,
                       uint64_t end)
{
    while (start < end && can_go_on(writer)) {
        uint64_t room = (writer->max_bytes - writer->out->end) & -writer->page_bytes;
        size_t size = SMALLER(SMALLER(end - start, CHUNK_BYTES), room);
        struct memory_copy copy = memory_copy(writer->tid, start, size);
        if (pwrite(writer->fd, copy.bytes, copy.size, (off_t)writer->out->end) !=
            (ssize_t)copy.size)
            writer->max_bytes = size = 0;
        else if (copy.size)
            add_segment(writer, mapping, start, copy.size, false);
        free(copy.bytes);
        start += size;
    }
    writer->out->left_out_bytes += end - start;
}

/* Reading any other page would make it, or fetch it from a GPU to which it has moved. Such a page
 * counts as swapped in the page map, but not in smaps. */
static void copy_pages_in_use(struct memory_writer *writer, const struct region *region)
{
    const struct mapping *mapping = region->mapping;
    uint64_t wanted = PAGE_IS_PRESENT | (region->swapped_bytes ? PAGE_IS_SWAPPED : 0);
    uint64_t unseen_bytes = region->resident_bytes + region->swapped_bytes;
    uint64_t page_bytes = writer->page_bytes, pages[PAGES_AT_ONCE], at = mapping->start;
    while (at < mapping->end && can_go_on(writer)) {
        size_t count = SMALLER((mapping->end - at) / page_bytes, PAGES_AT_ONCE);
        ssize_t size = (ssize_t)(count * sizeof *pages);
        if (pread(writer->pagemap_fd, pages, (size_t)size,
                  (off_t)(at / page_bytes * sizeof *pages)) != size)
            break;
        for (size_t first = 0, next = 0; first < count && can_go_on(writer); first = next) {
            bool is_used = pages[first] & wanted, is_elsewhere = pages[first] & PAGE_IS_SWAPPED;
            while (next < count && !(pages[next] & wanted) == !is_used &&
                   !(pages[next] & PAGE_IS_SWAPPED) == !is_elsewhere)
                next++;
            uint64_t run_bytes = (next - first) * page_bytes;
            if (is_used)
                copy_range(writer, mapping, at, at + run_bytes);
            else if (!is_elsewhere && !region->is_shared && mapping->path[0] != '/')
                add_segment(writer, mapping, at, run_bytes, true);
            unseen_bytes -= is_used ? SMALLER(run_bytes, unseen_bytes) : 0;
            at += run_bytes;
        }
    }
    writer->out->left_out_bytes += at < mapping->end ? unseen_bytes : 0;
}

static bool is_start_of_library(const struct maps *maps, const struct mapping *mapping)
{
    const struct mapping *end = maps->list.items + maps->list.count, *at = mapping;
    while (at < end && string_is(at->path, mapping->path) && !at->executable)
        at++;
    return !mapping->offset && at < end && string_is(at->path, mapping->path);
}

/* gdb reads what a file still holds from that file, and checks it by the build id at its start. */
static void write_region(struct memory_writer *writer, const struct maps *maps,
                         const struct region *region)
{
    const struct mapping *mapping = region->mapping;
    if (!mapping || !mapping->readable || region->is_unfit || is_of_device(mapping))
        return;
    bool is_file = mapping->path[0] == '/', is_gone = mapping_is_temporary(mapping);
    if (string_is(mapping->path, "[vdso]") ||
        (is_gone && mapping->executable && !region->is_shared))
        copy_range(writer, mapping, mapping->start, mapping->end);
    else if (region->own_bytes || region->swapped_bytes || (is_gone && region->resident_bytes))
        copy_pages_in_use(writer, region);
    else if (is_file && !region->is_shared && is_start_of_library(maps, mapping))
        copy_range(writer, mapping, mapping->start, mapping->start + writer->page_bytes);
    else if (!is_file && !region->is_shared && can_go_on(writer))
        add_segment(writer, mapping, mapping->start, mapping->end - mapping->start, true);
}

static int by_address(const void *a, const void *b)
{
    const Elf64_Phdr *left = a, *right = b;
    return (left->p_vaddr > right->p_vaddr) - (left->p_vaddr < right->p_vaddr);
}

void core_memory_write(int fd, pid_t tid, const struct maps *maps, uint64_t sp, uint64_t max_bytes,
                       struct core_memory *ret)
{
    auto_free char *path = xformat("/proc/%d/pagemap", tid);
    auto_close int pagemap_fd = open(path, O_RDONLY | O_CLOEXEC);
    struct memory_writer writer = {
        fd, pagemap_fd, tid, max_bytes, (uint64_t)getpagesize(), clock_ms() + WRITING_MAX_MS, ret
    };
    struct regions regions = { 0 };
    read_regions(tid, maps, &regions);
    const struct mapping *stack = maps_find(maps, sp);
    array_each(region, &regions.list)
        region->is_first = stack && region->mapping == stack;
    array_sort(&regions.list, by_urgency);
    array_each(region, &regions.list)
        write_region(&writer, maps, region);
    array_sort(&ret->segments, by_address);
    free(regions.list.items);
}
