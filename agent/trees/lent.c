#include "agent/trees/lent.h"

#include "base/arch.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"
#include "proto/driver_names.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define CONTAINER_FOLDER "/usr/local/nvidia/lib64" /* where containers get NVIDIA's driver */

/* Every distribution's loader looks in one of the first two, and after its own cache. NVIDIA's
 * images have the last in LD_LIBRARY_PATH, where Triton and others look for libcuda by themselves.
 */
static const char *const library_places[] = { "/usr/lib", "/usr/lib64", CONTAINER_FOLDER };
static const char *const manifest_folders[] = { "/etc/OpenCL/vendors",
                                                "/etc/vulkan/icd.d",
                                                "/etc/vulkan/implicit_layer.d",
                                                "/usr/share/vulkan/icd.d",
                                                "/usr/share/vulkan/implicit_layer.d",
                                                "/usr/share/glvnd/egl_vendor.d" };

struct lending {
    const struct runner_paths *runner;
    struct loader *loader;
    const struct driver_family *family;
    struct strings folders;   /* in which the runner's tests find libraries */
    struct strings libraries; /* the family's, and then those that they need */
    struct strings *pairs;
};

/* What was found last. It holds until one of the watched files or folders changes. */
static struct {
    pthread_mutex_t lock;
    struct strings watched;
    struct digest state;
    ARRAY(struct strings) pairs; /* for each family */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A link may leave the folders that tests see, or lead from one to another by an absolute path. */
static char *find_visible(const struct lending *lending, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    array_each(folder, lending->runner->system) {
        auto_free char *real_folder = real ? realpath(*folder, NULL) : NULL;
        const char *rest = real_folder ? path_below(real, real_folder) : NULL;
        if (rest && (string_is(real_folder, *folder) || !path_below(real_folder, "/usr")))
            return *rest ? path_join(*folder, rest) : xstrdup(*folder);
    }
    return NULL;
}

static void lend(struct lending *lending, const char *seen_at, const char *path)
{
    auto_free char *real = path_is_clean(seen_at) ? find_visible(lending, path) : NULL;
    if (!real)
        return;
    strings_add(lending->pairs, seen_at);
    strings_add(lending->pairs, real);
}

static bool has_library(const struct lending *lending, const char *name)
{
    array_each(path, &lending->libraries)
        if (string_is(path_name(*path), name))
            return true;
    return false;
}

static void add_library(struct lending *lending, const char *path)
{
    const struct elf_file *elf = path ? loader_read(lending->loader, path) : NULL;
    if (elf && elf->native && !has_library(lending, path_name(path)))
        strings_add(&lending->libraries, path);
}

static char *find_library(struct lending *lending, const char *name, const char *first_folder)
{
    char *path = loader_search(lending->loader, name, (const char *[]){ first_folder, NULL });
    path = path ? path : loader_search(lending->loader, name, strings_list(&lending->folders));
    return path ? path : loader_search_system(lending->loader, name);
}

static void add_libraries_in(struct lending *lending, const char *folder)
{
    strings_add_new(&known.watched, folder);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    array_each(name, &names) {
        auto_free char *path = path_join(folder, *name);
        if (library_family(*name) == lending->family)
            add_library(lending, path);
    }
}

/* An OpenCL manifest is a library's name, and the others are JSON with that name in a string. */
static void add_manifest(struct lending *lending, const char *path)
{
    auto_free char *text = file_read_line(AT_FDCWD, path);
    auto_strings struct strings words = { 0 };
    strings_split(&words, text ? text : "", "\"\r\n");
    array_each(word, &words) {
        if (library_family(path_name(*word)) != lending->family)
            continue;
        auto_free char *library = find_library(lending, *word, NULL);
        if (!library)
            continue;
        add_library(lending, library);
        lend(lending, path, path);
        lend(lending, *word, library);
        /* Where the image's /lib is a link, it hides a folder of that name. */
        auto_free char *in_usr = xformat("/usr%s", *word);
        if (string_after(*word, "/lib"))
            lend(lending, in_usr, library);
    }
}

static void add_tool(struct lending *lending, const char *name)
{
    auto_strings struct strings folders = { 0 };
    auto_free char *home = path_parent(lending->libraries.items[0]),
                   *seen_at = path_join("/usr/bin", name);
    strings_format(&folders, "%s/../bin", home);
    strings_split(&folders, lending->runner->commands ? lending->runner->commands : "", ":");
    strings_split(&folders, "/usr/local/bin:/usr/bin:/usr/sbin:/bin", ":");
    size_t count = lending->pairs->count;
    array_each(folder, &folders) {
        auto_free char *path = path_join(*folder, name);
        if (lending->pairs->count == count && access(path, X_OK) == 0)
            lend(lending, seen_at, path);
    }
}

static void lend_family(struct lending *lending)
{
    const struct driver_family *family = lending->family;
    array_each(folder, &lending->folders)
        add_libraries_in(lending, *folder);
    for (const char *const *name = family->markers; *name; name++) {
        auto_free char *path = loader_search_system(lending->loader, *name);
        auto_free char *folder = path ? path_parent(path) : NULL;
        if (folder)
            add_libraries_in(lending, folder);
    }
    auto_strings struct strings manifests = { 0 };
    for (size_t i = 0; i < COUNT_OF(manifest_folders); i++)
        pattern_find(manifest_folders[i], "*.{icd,json}", &manifests);
    array_each(path, &manifests)
        add_manifest(lending, *path);
    if (!lending->libraries.count)
        return;
    for (const char *const *name = family->tools; *name; name++)
        add_tool(lending, *name);
    if (family->data)
        lend(lending, family->data, family->data);
    /* The list grows as it is read, and so takes in what those libraries need in turn. */
    size_t own_count = lending->libraries.count;
    for (size_t i = 0; i < lending->libraries.count; i++) {
        const char *path = lending->libraries.items[i];
        const struct elf_file *elf = loader_read(lending->loader, path);
        auto_free char *folder = path_parent(path);
        for (size_t j = 0; j < elf->needs.count; j++) {
            const char *name = elf->needs.items[j].name;
            auto_free char *needed =
                library_is_glibc(name) ? NULL : find_library(lending, name, folder);
            add_library(lending, needed);
        }
        size_t places = COUNT_OF(library_places) - !(family->matches_kernel && i < own_count);
        for (size_t j = 0; j < places; j++) {
            auto_free char *seen_at = path_join(library_places[j], path_name(path));
            lend(lending, seen_at, path);
        }
    }
}

static struct digest state_of(const struct runner_paths *runner)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, runner->commands ? runner->commands : "");
    hasher_add_field(&hasher, runner->libraries ? runner->libraries : "");
    array_each(path, &known.watched) {
        struct stat info = { 0 };
        (void)stat(*path, &info);
        hasher_add(&hasher, &info.st_ino, sizeof info.st_ino);
        hasher_add(&hasher, &info.st_ctim, sizeof info.st_ctim);
    }
    return hasher_finish(&hasher);
}

static void find_anew(const struct runner_paths *runner, struct loader *loader)
{
    array_each(pairs, &known.pairs)
        strings_clear(pairs);
    known.pairs.count = 0;
    strings_clear(&known.watched);
    strings_split(&known.watched, "/etc/ld.so.cache /usr/lib/" ARCH_TRIPLET " /usr/lib64", " ");
    for (size_t i = 0; i < COUNT_OF(manifest_folders); i++)
        strings_add(&known.watched, manifest_folders[i]);
    for (const struct driver_family *family = driver_families; family->name; family++) {
        struct strings pairs = { 0 };
        struct lending lending = { runner, loader, family, .pairs = &pairs };
        strings_split(&lending.folders, runner->libraries ? runner->libraries : "", ":");
        strings_add_new(&lending.folders, CONTAINER_FOLDER);
        lend_family(&lending);
        array_push(&known.pairs, pairs);
        strings_clear(&lending.folders);
        strings_clear(&lending.libraries);
    }
    known.state = state_of(runner);
}

/* The caller holds the lock. */
static void refresh(const struct runner_paths *runner, struct loader *loader)
{
    struct digest state = state_of(runner);
    if (!digest_equal(&state, &known.state))
        find_anew(runner, loader);
}

void lent_find(const struct runner_paths *runner, const struct strings *own_drivers,
               struct loader *loader, struct strings *pairs)
{
    pthread_mutex_lock(&known.lock);
    refresh(runner, loader);
    for (size_t i = 0; i < known.pairs.count; i++)
        if (driver_families[i].matches_kernel ||
            (own_drivers && !strings_contain(own_drivers, driver_families[i].name)))
            strings_add_all(pairs, &known.pairs.items[i]);
    pthread_mutex_unlock(&known.lock);
}

void lent_list_replaced(const struct runner_paths *runner, struct loader *loader,
                        struct strings *paths)
{
    pthread_mutex_lock(&known.lock);
    refresh(runner, loader);
    array_each(pairs, &known.pairs)
        for (size_t i = 0; i < pairs->count; i += 2)
            if (library_goes_with_driver(path_name(pairs->items[i])))
                strings_add_new(paths, pairs->items[i + 1]);
    pthread_mutex_unlock(&known.lock);
}
