/* Where this machine's dynamic loader finds a library. */
#pragma once

#include "base/elf_file.h"

#include <sys/stat.h>

/* Gives where the file that a path stands for lies on this machine, or NULL if there is none. */
typedef const char *loader_locator(void *context, const char *path);

/* Remembers the files that it has read. A zeroed loader is ready for use. */
struct loader {
    struct loader_file *files;
    const char *cache; /* /etc/ld.so.cache */
    size_t cache_size;
    struct stat cache_info;
    bool cache_tried; /* since the last refresh */
    unsigned foreign; /* as in elf_file, of the libraries that it finds; its owner may set it */
    loader_locator *locate;
    void *context;
};

/* NULL if the path is no ELF file. The loader owns the result. */
const struct elf_file *loader_read(struct loader *loader, const char *path);
/* The path of the first file of that name in `folders` that the loader would take, or NULL. */
char *loader_search(struct loader *loader, const char *name, const char *const *folders);
/* The same, in ld.so.cache and then the default folders. */
char *loader_search_system(struct loader *loader, const char *name);
/* Whether the loader looks in `folder` without being told. */
bool loader_is_default_folder(struct loader *loader, const char *folder);
/* Makes it the loader of another system, until this is called with NULL. */
void loader_redirect(struct loader *loader, loader_locator *locator, void *context);
/* Has the loader look at each file anew. Those that it used since the last refresh are parsed again
 * only if they have changed. */
void loader_refresh(struct loader *loader);
void loader_clear(struct loader *loader);
