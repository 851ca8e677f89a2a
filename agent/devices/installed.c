#include "agent/devices/installed.h"

#include "base/arch.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/loader.h"
#include "base/loop_guard.h"
#include "base/path.h"
#include "proto/driver_version.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

/* What the config says. It never changes, and a reload leaves it to the threads that read it. */
struct driver_settings {
    struct arena arena;
    const char *root;
    struct environment environment;
    struct version_source {
        const char *configured, *file, *vendor;
    } devices[DEVICES_MAX];
    size_t device_count;
    uint64_t since_wall_ms;
    struct driver_settings *older;
};

struct installed_drivers {
    const char *state_dir;
    struct driver_settings *_Atomic settings;
    struct driver_versions *_Atomic versions;

    pthread_mutex_t lock; /* for the rest, which says what `versions` were read from */
    const struct driver_settings *settings_read;
    struct strings watched;
    struct digest state;
};

struct driver_search {
    const struct environment *environment;
    const char *root; /* "" for this machine's loader; see devices_root() */
    struct loader loader;
    struct strings watched; /* where a change can change the answer */
};

static char *find_by_name(struct driver_search *search, const char *name)
{
    static const char *const usual[] = { "/usr/local/lib", "/usr/lib/" ARCH_TRIPLET, "/usr/lib64",
                                         "/usr/lib" };
    const char *search_path = environment_get(search->environment, "LD_LIBRARY_PATH");
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, search_path ? search_path : "", ":");
    char *path = loader_search(&search->loader, name, strings_list(&folders));
    if (!path && !*search->root) {
        strings_add_new(&search->watched, "/etc/ld.so.cache");
        path = loader_search_system(&search->loader, name);
    }
    for (size_t i = 0; !path && i < COUNT_OF(usual); i++)
        strings_format(&folders, "%s%s", search->root, usual[i]);
    array_each(folder, &folders)
        strings_add_new(&search->watched, *folder);
    return path ? path : loader_search(&search->loader, name, strings_list(&folders));
}

/* As dlopen() would for a test. NULL if there is none. */
static char *find_library(struct driver_search *search, const char *name)
{
    auto_free char *path = name[0] == '/' ? xstrdup(name) : find_by_name(search, name);
    struct stat info;
    if (path)
        strings_add_new(&search->watched, path);
    return path && stat(path, &info) == 0 ? xstrdup(path) : NULL;
}

static void find_opencl(struct driver_search *search, struct strings *paths)
{
    auto_strings struct strings names = { 0 };
    opencl_list_drivers(search->environment, &names, &search->watched);
    array_each(name, &names) {
        auto_free char *path = find_library(search, *name);
        if (path)
            strings_add_new(paths, path);
    }
}

static void search_clear(struct driver_search *search)
{
    loader_clear(&search->loader);
    strings_clear(&search->watched);
}

void installed_find_opencl(const struct environment *variables, struct strings *paths)
{
    struct driver_search search = { variables, "" };
    find_opencl(&search, paths);
    search_clear(&search);
}

/* The version of the vendor's Level Zero driver, or else of its OpenCL driver. */
static char *find_version(struct driver_search *search, const char *vendor,
                          const struct strings *opencl)
{
    const char *chosen = environment_get(search->environment, "ZE_ENABLE_ALT_DRIVERS");
    auto_strings struct strings names = { 0 };
    strings_split(&names, chosen ? chosen : "", ",");
    for (const struct driver_entry *entry = driver_entries; !chosen && entry->library; entry++)
        if (entry->api == API_LEVEL_ZERO)
            strings_add(&names, entry->library);
    strings_add_all(&names, opencl);
    array_each(name, &names) {
        const struct driver_entry *entry = library_entry(path_name(*name));
        auto_free char *path =
            entry && string_is(entry->vendor, vendor) ? find_library(search, *name) : NULL;
        if (path)
            return driver_version_at(path);
    }
    return NULL;
}

/* The times in /sys and /proc are those of the first look. */
static uint64_t last_change_ms(const struct strings *paths)
{
    int64_t last_ns = 0;
    struct stat info;
    array_each(path, paths)
        if (!path_below_any(*path, (const char *[]){ "/sys", "/proc", NULL }) &&
            stat(*path, &info) == 0)
            last_ns = LARGER(last_ns, file_time_ns(info.st_ctim));
    return (uint64_t)last_ns / 1000000;
}

static void read_versions(const struct installed_drivers *drivers, struct driver_search *search,
                          struct driver_versions *ret)
{
    const struct driver_settings *settings = drivers->settings_read;
    find_opencl(search, &ret->opencl);
    search->root = settings->root;
    if (!settings->device_count)
        cpu_driver_find(drivers->state_dir, search->environment, &ret->opencl, &ret->cpu);
    for (size_t i = 0; i < settings->device_count; i++) {
        const struct version_source *source = &settings->devices[i];
        ret->vendors[i] = source->vendor;
        if (source->configured) {
            ret->of_device[i] = xstrdup(source->configured);
        } else if (source->file) {
            strings_add_new(&search->watched, source->file);
            ret->of_device[i] = file_read_line(AT_FDCWD, source->file);
        } else if (source->vendor) {
            ret->of_device[i] = find_version(search, source->vendor, &ret->opencl);
        }
    }
    ret->since_wall_ms = LARGER(last_change_ms(&search->watched), settings->since_wall_ms);
}

static bool is_same_text(const char *a, const char *b)
{
    return a == b || string_is(a, b);
}

static bool are_same(const struct driver_versions *a, const struct driver_versions *b)
{
    bool same = is_same_text(a->cpu.version, b->cpu.version) &&
                is_same_text(a->cpu.name, b->cpu.name) && a->opencl.count == b->opencl.count;
    for (size_t i = 0; same && i < a->opencl.count; i++)
        same = string_is(a->opencl.items[i], b->opencl.items[i]);
    for (size_t i = 0; same && i < DEVICES_MAX; i++)
        same = is_same_text(a->of_device[i], b->of_device[i]) && a->vendors[i] == b->vendors[i];
    return same;
}

static void versions_free(struct driver_versions *versions)
{
    for (size_t i = 0; i < DEVICES_MAX; i++)
        free(versions->of_device[i]);
    cpu_driver_clear(&versions->cpu);
    strings_clear(&versions->opencl);
    free(versions);
}

static struct digest state_of(const struct strings *paths)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(path, paths) {
        struct stat info = { 0 };
        (void)stat(*path, &info);
        hasher_add(&hasher, &info.st_ino, sizeof info.st_ino);
        hasher_add(&hasher, &info.st_ctim, sizeof info.st_ctim);
    }
    return hasher_finish(&hasher);
}

/* Which paths to watch is known only afterwards. The state that is kept is from before the reading,
 * so a change in between, or another list of paths, has the next call read again. */
static void read_anew(struct installed_drivers *drivers, struct digest state)
{
    drivers->settings_read = drivers->settings;
    struct driver_search search = { &drivers->settings_read->environment, "" };
    struct driver_versions *fresh = xalloc(sizeof *fresh);
    read_versions(drivers, &search, fresh);
    strings_clear(&drivers->watched);
    strings_add_all(&drivers->watched, &search.watched);
    drivers->state = state;
    search_clear(&search);
    fresh->older = drivers->versions;
    if (fresh->older && are_same(fresh, fresh->older))
        versions_free(fresh);
    else
        drivers->versions = fresh;
}

const struct driver_versions *installed_now(struct installed_drivers *drivers)
{
    loop_expect_off("looking at the runner's drivers");
    pthread_mutex_lock(&drivers->lock);
    struct digest state = state_of(&drivers->watched);
    if (drivers->settings_read != drivers->settings || !digest_equal(&state, &drivers->state))
        read_anew(drivers, state);
    pthread_mutex_unlock(&drivers->lock);
    return drivers->versions;
}

const struct driver_versions *installed_last(const struct installed_drivers *drivers)
{
    return drivers->versions;
}

struct installed_drivers *installed_new(const char *state_dir)
{
    struct installed_drivers *drivers = xalloc(sizeof *drivers);
    drivers->state_dir = state_dir;
    pthread_mutex_init(&drivers->lock, NULL);
    return drivers;
}

static const char *copy_if_any(struct arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

void installed_configure(struct installed_drivers *drivers, const struct agent_config *config,
                         const struct devices *devices)
{
    struct driver_settings *fresh = xalloc(sizeof *fresh);
    struct arena *arena = &fresh->arena;
    fresh->root = arena_strdup(arena, devices_root(config));
    array_each(each, &config->environment.variables)
        if (!(*each)->unset)
            array_push(&fresh->environment.variables,
                       variable_new(arena, text_of((*each)->name), text_of((*each)->value),
                                    (*each)->layer, ""));
    array_each(device, &devices->list)
        fresh->devices[fresh->device_count++] =
            (struct version_source){ copy_if_any(arena, device->driver),
                                     copy_if_any(arena, device->version_file),
                                     vendor_of_features(strings_list(&device->features)) };
    fresh->since_wall_ms = clock_wall_ms();
    fresh->older = drivers->settings;
    drivers->settings = fresh;
}

void installed_free(struct installed_drivers *drivers)
{
    if (!drivers)
        return;
    for (struct driver_settings *each = drivers->settings, *older; each; each = older) {
        older = each->older;
        environment_clear(&each->environment);
        arena_clear(&each->arena);
        free(each);
    }
    for (struct driver_versions *each = drivers->versions, *older; each; each = older) {
        older = each->older;
        versions_free(each);
    }
    strings_clear(&drivers->watched);
    free(drivers);
}
