#include "agent/records/libraries.h"

#include "base/elf_file.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "proto/driver_version.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uthash.h>

enum {
    KNOWN_MAX = 2048
};

struct known_library {
    char *path;
    struct stat info;
    char *name, *version; /* NULL if it is not to be described */
    UT_hash_handle hh;
};

Rrun__Fact *fact_new(struct arena *arena, Rrun__Fact__Kind kind, const char *name,
                     const char *value)
{
    Rrun__Fact *fact = arena_new(arena, Rrun__Fact, 1);
    rrun__fact__init(fact);
    fact->kind = kind;
    fact->name = bytes_copy(arena, name);
    fact->value = bytes_copy(arena, value);
    return fact;
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           file_time_ns(a->st_mtim) == file_time_ns(b->st_mtim);
}

bool is_seen_by_tests(const struct sandbox_config *sandbox, const char *path)
{
    return path_below_any(path, strings_list(&sandbox->system_paths)) &&
           !path_below_any(path, strings_list(&sandbox->hidden_paths));
}

static void identify(const struct sandbox_config *sandbox, struct known_library *library)
{
    auto_free char *real = realpath(library->path, NULL);
    struct elf_file *elf = real && is_seen_by_tests(sandbox, real) ? elf_file_read(real) : NULL;
    if (!elf)
        return;
    auto_free char *folder = path_parent(real);
    auto_free char *by_soname = path_join(folder, elf->soname ? path_name(elf->soname) : "");
    elf_file_free(elf);
    struct stat info;
    bool has_link = stat(by_soname, &info) == 0 && same_file(&info, &library->info);
    library->name = xstrdup(has_link ? by_soname : real);

    auto_buffer struct buffer version = { 0 };
    if (!string_is(library->name, real))
        buffer_format(&version, "%s, ", path_name(real));
    auto_free char *build = library_build(real);
    if (build)
        buffer_add_text(&version, build);
    else
        buffer_format(&version, "%" PRId64 " bytes, modified at %" PRId64,
                      (int64_t)library->info.st_size, (int64_t)library->info.st_mtime);
    library->version = xstrdup(buffer_text(&version));
}

Rrun__Fact *library_describe(struct libraries *libraries, const char *path, struct arena *arena)
{
    loop_expect_off("reading a library");
    struct stat info;
    if (!is_seen_by_tests(libraries->sandbox, path) || stat(path, &info) < 0)
        return NULL;
    struct known_library *library;
    HASH_FIND_STR(libraries->known, path, library);
    if (library ? !same_file(&info, &library->info) : HASH_COUNT(libraries->known) >= KNOWN_MAX) {
        libraries_clear(libraries);
        library = NULL;
    }
    if (!library) {
        library = xalloc(sizeof *library);
        *library = (struct known_library){ .path = xstrdup(path), .info = info };
        identify(libraries->sandbox, library);
        HASH_ADD_STR(libraries->known, path, library);
    }
    return library->name
               ? fact_new(arena, RRUN__FACT__KIND__LIBRARY, library->name, library->version)
               : NULL;
}

void libraries_clear(struct libraries *libraries)
{
    struct known_library *library = libraries->known, *next;
    HASH_CLEAR(hh, libraries->known);
    for (; library; library = next) {
        next = library->hh.next;
        free(library->path);
        free(library->name);
        free(library->version);
        free(library);
    }
}
