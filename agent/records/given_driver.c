#include "agent/records/given_driver.h"

#include "agent/records/libraries.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "proto/driver_version.h"

#include <stdlib.h>

enum {
    VERSIONS_KEPT = 64
};

struct given_drivers {
    struct installed_drivers *installed;
    struct store *store;
    const struct sandbox_config *sandbox;

    pthread_mutex_t lock; /* for the rest */
    struct kept_version {
        struct digest key;
        char *version;
    } kept[VERSIONS_KEPT];
    size_t next;
};

struct given_drivers *given_drivers_new(struct installed_drivers *installed, struct store *store,
                                        const struct sandbox_config *sandbox)
{
    struct given_drivers *drivers = xalloc(sizeof *drivers);
    *drivers = (struct given_drivers){ installed, store, sandbox };
    pthread_mutex_init(&drivers->lock, NULL);
    return drivers;
}

void given_drivers_free(struct given_drivers *drivers)
{
    for (size_t i = 0; i < VERSIONS_KEPT; i++)
        free(drivers->kept[i].version);
    free(drivers);
}

static struct digest key_of(const Rrun__Entry *file)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, file->digest.data, file->digest.len);
    hasher_add_field(&hasher, path_name(text_of(file->path)));
    return hasher_finish(&hasher);
}

/* "" if it is unknown. */
static const char *version_of(struct given_drivers *drivers, const Rrun__Entry *file,
                              struct arena *arena)
{
    struct digest key = key_of(file);
    const char *known = NULL;
    pthread_mutex_lock(&drivers->lock);
    for (size_t i = 0; i < VERSIONS_KEPT && !known; i++)
        if (drivers->kept[i].version && digest_equal(&drivers->kept[i].key, &key))
            known = arena_strdup(arena, drivers->kept[i].version);
    pthread_mutex_unlock(&drivers->lock);
    struct object object = entry_object(file);
    auto_close int fd = known ? -1 : store_open_object(drivers->store, &object);
    if (fd < 0)
        return known ? known : "";

    auto_free char *version = driver_version(fd, path_name(text_of(file->path)));
    pthread_mutex_lock(&drivers->lock);
    struct kept_version *place = &drivers->kept[drivers->next++ % VERSIONS_KEPT];
    free(place->version);
    *place = (struct kept_version){ key, xstrdup(version ? version : "") };
    pthread_mutex_unlock(&drivers->lock);
    return arena_strdup(arena, version ? version : "");
}

/* Lower is better, and SIZE_MAX is never. A loader opens every driver that it finds, so one for
 * the CPU says nothing about a test that holds a GPU, nor one for another vendor's GPU. */
static size_t rank_of(const char *path, bool has_device, const char *vendor)
{
    const struct driver_entry *entry = library_entry(path_name(path));
    if (!entry)
        return has_device ? SIZE_MAX : SIZE_MAX - 1;
    bool fits = !entry->vendor ? !has_device : !vendor || string_is(vendor, entry->vendor);
    return fits && !entry->is_runtime ? (size_t)(entry - driver_entries) : SIZE_MAX;
}

struct best_file {
    bool has_device;
    const char *vendor;
    const Rrun__Entry *file;
    size_t rank;
    bool is_brought; /* it opened the driver that --driver names */
};

static void offer(struct best_file *best, const Rrun__Entry *file)
{
    size_t rank = rank_of(text_of(file->path), best->has_device, best->vendor);
    best->is_brought |= file->layer == RRUN__LAYER__KIND__DRIVER;
    if (rank < best->rank) {
        best->file = file;
        best->rank = rank;
    }
}

/* NULL if it opened none, or that of --driver. */
static const Rrun__Entry *find_opened(const struct driver_use *use, const char *vendor)
{
    struct best_file best = { use->device >= 0, vendor, NULL, SIZE_MAX };
    for (size_t i = 0; i < SMALLER(use->tree->drivers.count, SANDBOX_WATCHED_MAX); i++)
        if (use->opened >> i & 1)
            offer(&best, use->tree->drivers.items[i]);
    for (size_t i = 0; use->fetched && i < use->fetched->n_entries; i++) {
        const Rrun__Entry *file = use->fetched->entries[i];
        if (file->digest.len && library_entry(path_name(text_of(file->path))))
            offer(&best, file);
    }
    return best.is_brought ? NULL : best.file;
}

static void name_library(Rrun__Driver *driver, const char *path, struct arena *arena)
{
    const struct driver_entry *entry = library_entry(path_name(path));
    driver->name = bytes_copy(arena, entry ? entry->title : path_name(path));
    driver->origin = bytes_copy(arena, path);
}

static bool is_set_by_job(const struct environment *environment, const char *name)
{
    const Rrun__Variable *variable = environment_find(environment, name);
    return variable && variable->layer > RRUN__VARIABLE__LAYER__RUNNER &&
           variable->layer != RRUN__VARIABLE__LAYER__RUNNER_PIN;
}

static bool is_visible(const struct given_drivers *drivers, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    return real && is_seen_by_tests(drivers->sandbox, real);
}

/* The job's variables may lead the loader to another of the runner's drivers, or to none. */
static void describe_on_cpu(const struct given_drivers *drivers, const struct driver_use *use,
                            const struct driver_versions *versions, Rrun__Driver *driver,
                            struct arena *arena)
{
    const char *place = environment_get(use->environment, "OCL_ICD_VENDORS");
    bool is_usual = !is_set_by_job(use->environment, "OCL_ICD_VENDORS");
    auto_strings struct strings paths = { 0 };
    if (!is_usual && (!place || !*place || is_visible(drivers, place)))
        installed_find_opencl(use->environment, &paths);
    array_each(path, &paths)
        is_usual |= string_is(*path, strings_list(&versions->opencl)[0]);
    if (is_usual) {
        driver->version = bytes_copy(arena, versions->cpu.version);
        driver->name = bytes_copy(arena, versions->cpu.name);
    } else if (paths.count && is_visible(drivers, paths.items[0])) {
        auto_free char *version = driver_version_at(paths.items[0]);
        driver->version = bytes_copy(arena, version);
        name_library(driver, paths.items[0], arena);
    }
}

static const char *version_in(const struct driver_versions *versions, int device)
{
    const char *version = device < 0 ? versions->cpu.version : versions->of_device[device];
    return version ? version : "none";
}

/* A test loads its driver as it starts, so an upgrade after that is not what it ran on. */
static const struct driver_versions *find_at_start(const struct driver_versions *now,
                                                   const struct driver_use *use, Rrun__Exit *exit,
                                                   struct arena *arena)
{
    const struct driver_versions *then = now;
    while (then->older && then->since_wall_ms > use->started_wall_ms &&
           then->since_wall_ms <= clock_wall_ms())
        then = then->older;
    if (string_is(version_in(then, use->device), version_in(now, use->device)))
        return then;
    auto_strings struct strings notes = { 0 };
    message_get_list(exit, notes, &notes);
    strings_format(&notes, "the runner's driver changed from %s to %s while it ran",
                   version_in(then, use->device), version_in(now, use->device));
    message_set_list(exit, notes, arena, &notes);
    return then;
}

Rrun__Driver *given_driver_describe(struct given_drivers *drivers, const struct driver_use *use,
                                    Rrun__Exit *exit, struct arena *arena)
{
    Rrun__Driver *driver = arena_new(arena, Rrun__Driver, 1);
    rrun__driver__init(driver);
    const struct tree_parts *parts = &use->tree->parts;
    const struct driver_versions *now = installed_now(drivers->installed);
    const char *vendor = use->device < 0 ? NULL : now->vendors[use->device];
    const Rrun__Entry *own = find_opened(use, vendor);
    if (own) {
        driver->version = bytes_of(version_of(drivers, own, arena));
        name_library(driver, text_of(own->path), arena);
        return driver;
    }
    if (parts->driver) {
        driver->version = parts->driver->version;
        driver->name = parts->driver->title;
        driver->origin = parts->driver->name;
        return driver;
    }
    /* An image is lent only those of the runner's GPU drivers that it lacks. */
    if (parts->has_image &&
        (use->device < 0 || (vendor && strings_contain(&parts->own_drivers, vendor))))
        return driver;
    const struct driver_versions *then = find_at_start(now, use, exit, arena);
    if (use->device < 0)
        describe_on_cpu(drivers, use, then, driver, arena);
    else
        driver->version = bytes_copy(arena, then->of_device[use->device]);
    return driver;
}
