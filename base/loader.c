#include "base/loader.h"

#include "base/arch.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

#define CACHE_MAGIC "glibc-ld.so.cache1.1"

struct loader_file {
    char *path;
    bool is_readable;
    bool is_current; /* it was looked at since the last loader_refresh() */
    struct stat info;
    struct elf_file *elf;
    UT_hash_handle hh;
};

/* The layout of ld.so.cache. Offsets of names count from the start of this header. */
struct cache_header {
    char magic[sizeof CACHE_MAGIC - 1];
    uint32_t count, rest[6];
};

struct cache_entry {
    uint32_t flags, name, path, unused;
    uint64_t hardware;
};

static const char *const default_folders[] = {
    "/lib/" ARCH_TRIPLET, "/usr/lib/" ARCH_TRIPLET, "/lib64", "/usr/lib64", "/lib", "/usr/lib", NULL
};

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           file_time_ns(a->st_ctim) == file_time_ns(b->st_ctim);
}

static const char *locate(const struct loader *loader, const char *path)
{
    const char *located = loader->locate ? loader->locate(loader->context, path) : path;
    return located ? located : "";
}

static const struct loader_file *file_of(struct loader *loader, const char *path)
{
    struct loader_file *file;
    path = locate(loader, path);
    HASH_FIND_STR(loader->files, path, file);
    if (!file) {
        file = xalloc(sizeof *file);
        file->path = xstrdup(path);
        HASH_ADD_STR(loader->files, path, file);
    }
    if (file->is_current)
        return file;
    struct stat info = { 0 };
    file->is_readable = access(path, R_OK) == 0 && stat(path, &info) == 0;
    if (!file->elf || !is_unchanged(&info, &file->info)) {
        elf_file_free(file->elf);
        file->elf = file->is_readable ? elf_file_read(path) : NULL;
    }
    file->info = info;
    file->is_current = true;
    return file;
}

const struct elf_file *loader_read(struct loader *loader, const char *path)
{
    return file_of(loader, path)->elf;
}

/* The loader passes over a library that was built for another processor, but gives up at a broken
 * one. */
static bool ends_search(struct loader *loader, const char *path)
{
    const struct loader_file *file = file_of(loader, path);
    return file->elf ? file->elf->foreign == loader->foreign : S_ISREG(file->info.st_mode);
}

char *loader_search(struct loader *loader, const char *name, const char *const *folders)
{
    for (; *folders; folders++) {
        char *path = path_join(*folders, name);
        if (ends_search(loader, path))
            return path;
        free(path);
    }
    return NULL;
}

static void unmap_cache(struct loader *loader)
{
    if (loader->cache)
        munmap((void *)loader->cache, loader->cache_size);
    loader->cache = NULL;
    loader->cache_size = 0;
}

static void map_cache(struct loader *loader)
{
    const char *path = locate(loader, "/etc/ld.so.cache");
    struct stat info;
    loader->cache_tried = true;
    if (loader->cache && stat(path, &info) == 0 && is_unchanged(&info, &loader->cache_info))
        return;
    unmap_cache(loader);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &info) < 0)
        return;
    const char *mapped = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapped != MAP_FAILED) {
        loader->cache = mapped;
        loader->cache_size = (size_t)info.st_size;
        loader->cache_info = info;
    }
}

static char *search_cache(struct loader *loader, const char *name)
{
    if (!loader->cache_tried)
        map_cache(loader);
    /* Before glibc 2.32, a table in an older format comes first. */
    const char *start =
        loader->cache ? memmem(loader->cache, loader->cache_size, CACHE_MAGIC, strlen(CACHE_MAGIC))
                      : NULL;
    size_t size = start ? loader->cache_size - (size_t)(start - loader->cache) : 0;
    struct cache_header header;
    struct cache_entry entry;
    if (size < sizeof header)
        return NULL;
    memcpy(&header, start, sizeof header);
    size_t count = SMALLER(header.count, (size - sizeof header) / sizeof entry),
           name_size = strlen(name) + 1;
    for (size_t i = 0; i < count; i++) {
        memcpy(&entry, start + sizeof header + i * sizeof entry, sizeof entry);
        /* Entries for particular processors (glibc-hwcaps) are skipped, since the runner may have a
         * different one. */
        if (entry.flags != ARCH_LD_CACHE_FLAGS || entry.hardware || entry.path >= size ||
            entry.name + name_size > size || memcmp(start + entry.name, name, name_size) != 0)
            continue;
        char *path = xstrndup(start + entry.path, size - entry.path);
        if (ends_search(loader, path))
            return path;
        free(path);
    }
    return NULL;
}

char *loader_search_system(struct loader *loader, const char *name)
{
    char *path = search_cache(loader, name);
    return path ? path : loader_search(loader, name, default_folders);
}

/* Distributions differ in their default folders, but libc always lies in one. */
bool loader_is_default_folder(struct loader *loader, const char *folder)
{
    auto_free char *libc = loader_search_system(loader, "libc.so.6");
    if (!libc)
        return false;
    auto_free char *home = path_parent(libc);
    const char *a = string_after(home, "/usr"), *b = string_after(folder, "/usr");
    return string_is(a ? a : home, b ? b : folder);
}

void loader_redirect(struct loader *loader, loader_locator *locator, void *context)
{
    loader->cache_tried = false;
    loader->foreign = 0;
    loader->locate = locator;
    loader->context = context;
}

static void forget(struct loader *loader, bool keep_current)
{
    struct loader_file *file = loader->files;
    HASH_CLEAR(hh, loader->files);
    while (file) {
        struct loader_file *next = file->hh.next;
        if (keep_current && file->is_current && file->elf) {
            file->is_current = false;
            HASH_ADD_STR(loader->files, path, file);
        } else {
            elf_file_free(file->elf);
            free(file->path);
            free(file);
        }
        file = next;
    }
    loader_redirect(loader, NULL, NULL);
}

void loader_refresh(struct loader *loader)
{
    forget(loader, true);
}

void loader_clear(struct loader *loader)
{
    forget(loader, false);
    unmap_cache(loader);
}
