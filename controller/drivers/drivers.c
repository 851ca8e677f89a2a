#include "controller/drivers/drivers.h"

#include "base/elf_file.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/drivers/checks.h"
#include "controller/drivers/packages.h"
#include "controller/files/find/icd.h"
#include "controller/files/find/places.h"
#include "controller/images/handles.h"
#include "proto/driver_version.h"
#include "proto/layers.h"

#include <fcntl.h>
#include <stdlib.h>

#define VULKAN_MANIFESTS DRIVER_ICD_FOLDER "/vulkan"

/* Reading a version can take tens of milliseconds, which each call of a launcher would pay. */
static char *read_version(const struct file_layer *layer, const char *path, const char *cache_dir)
{
    auto_free char *source = contents_locate(layer, path);
    auto_close int fd = source ? open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return NULL;
    struct digest key = store_key_of_file(fd, path_name(source));
    auto_buffer struct buffer known = { 0 };
    if (store_read_note(cache_dir, &key, &known) && known.size)
        return xstrdup(known.data);
    char *version = driver_version(fd, path_name(source));
    if (version)
        store_write_note(cache_dir, &key, version);
    return version;
}

/* Libraries that rrun does not know have a version only if they agree on it. */
static char *find_common_version(const struct file_layer *layer,
                                 const struct driver_contents *contents, const char *cache_dir)
{
    auto_strings struct strings versions = { 0 };
    array_each(path, &contents->libraries) {
        auto_free char *version = versions.count > 1 ? NULL : read_version(layer, *path, cache_dir);
        if (version)
            strings_add_new(&versions, version);
    }
    return versions.count == 1 ? xstrdup(versions.items[0]) : NULL;
}

static void name_driver(struct file_layer *layer, const struct driver_contents *contents,
                        const char *cache_dir)
{
    const struct driver_door *door = contents->doors.count ? contents->doors.items : NULL;
    layer->version = door ? read_version(layer, door->path, cache_dir)
                          : find_common_version(layer, contents, cache_dir);
    if (door)
        layer->title = xstrdup(door->entry ? door->entry->title : path_name(door->path));
}

/* The ICD files that it came with name other places, so the loaders are given new ones. */
static void add_manifest(struct file_layer *layer, const struct driver_door *door, size_t number,
                         struct strings *vulkan)
{
    const char *name = path_name(door->manifest ? door->manifest : door->path);
    int size = (int)strcspn(name, ".");
    if (door->api == API_OPENCL) {
        strings_format(&layer->manifests, DRIVER_OPENCL_FOLDER "/%zu-%.*s.icd", number, size, name);
        strings_format(&layer->manifests, "%s\n", door->path);
    } else if (door->api == API_VULKAN) {
        auto_free char *source = layer_locate(layer, door->manifest),
                       *old = file_read_line(AT_FDCWD, source),
                       *text = icd_point_vulkan_at(old ? old : "", door->path);
        /* VK_LOADER_DRIVERS_SELECT goes by the file's name, so that stays. */
        strings_format(vulkan, VULKAN_MANIFESTS "/%zu/%s", number, name);
        strings_add(&layer->manifests, vulkan->items[vulkan->count - 1]);
        strings_add(&layer->manifests, text);
    }
}

/* A name alone unsets the variable. */
static void add_variable(struct file_layer *layer, const char *name, const struct strings *values,
                         const char *separator)
{
    auto_free char *value = strings_join(values, separator);
    strings_format(&layer->environment, "%s%s%s", name, values->count ? "=" : "", value);
}

/* Each loader is led to this driver, or to none. */
static void lead_loaders(struct file_layer *layer, const struct driver_contents *contents)
{
    auto_strings struct strings vulkan = { 0 }, level_zero = { 0 };
    bool has_names = true;
    array_each(door, &contents->doors) {
        add_manifest(layer, door, (size_t)(door - contents->doors.items), &vulkan);
        if (door->api == API_LEVEL_ZERO) {
            strings_add(&level_zero, door->path);
            has_names &= door->has_own_name;
        }
    }
    if (has_names)
        strings_clear(&level_zero);
    if (!vulkan.count)
        strings_add(&vulkan, VULKAN_MANIFESTS "/none.json");
    strings_split(&layer->environment,
                  "OCL_ICD_VENDORS=" DRIVER_OPENCL_FOLDER " OCL_ICD_FILENAMES VK_ADD_DRIVER_FILES",
                  " ");
    add_variable(layer, "VK_DRIVER_FILES", &vulkan, ":");
    add_variable(layer, "VK_ICD_FILENAMES", &vulkan, ":");
    add_variable(layer, "ZE_ENABLE_ALT_DRIVERS", &level_zero, ",");
}

/* Such a driver's folder need not be searched, and a conda prefix had better not be: it has its own
 * libstdc++ and much else, which would then replace the test's. */
static bool finds_its_own(const struct file_layer *layer, const struct driver_door *door)
{
    auto_free char *source = contents_locate(layer, door->path);
    struct elf_file *elf = elf_file_read(source);
    const char *run_path = !elf ? NULL : elf->runpath ? elf->runpath : elf->rpath;
    bool finds = run_path && strstr(run_path, "ORIGIN");
    elf_file_free(elf);
    return finds && door->manifest && !library_is_driver(path_name(door->path));
}

static void add_libraries(struct file_layer *layer, const struct driver_contents *contents)
{
    bool is_searched = !contents->doors.count;
    array_each(door, &contents->doors) {
        is_searched |= !finds_its_own(layer, door);
        strings_add(&layer->loaded, door->path);
    }
    /* The driver opens these by name, so nothing else tells that they are needed. */
    array_each(path, &contents->libraries)
        if (library_goes_with_driver(path_name(*path)) && !library_entry(path_name(*path)))
            strings_add(&layer->loaded, *path);
    if (is_searched && contents->folders.count)
        add_variable(layer, "LD_LIBRARY_PATH", &contents->folders, ":");
}

static int take_source(struct file_layer *layer, const char *folder, struct error *err)
{
    free(layer->source);
    layer->source = realpath(folder, NULL);
    return layer->source ? 0 : error_set(err, errno, "cannot read it");
}

/* A folder is the driver itself, unless only the packages in it can be. */
static int read_folder(struct file_layer *layer, const char *path, struct strings *packages,
                       struct driver_contents *contents, struct error *err)
{
    if (take_source(layer, path, err) < 0)
        return -1;
    if (place_is_wide(layer->source, getenv("HOME")) && !path_below(layer->source, "/usr"))
        return error_set(err, 0,
                         "it holds far more than a driver\nname the driver's own prefix, such as "
                         "/usr, or pass --image caller");
    contents_read(layer, contents);
    if (!contents->doors.count)
        packages_list(layer->source, packages);
    if (packages->count && contents->libraries.count)
        return error_set(err, 0, "it holds both packages and %s\nunpack the packages there",
                         path_below(contents->libraries.items[0], layer->at));
    return 0;
}

static int find_contents(struct image *driver, const struct file_settings *settings,
                         struct driver_contents *contents, struct error *err)
{
    struct file_layer *layer = &driver->layer;
    auto_free char *path = image_locate(layer->name, settings->cwd);
    auto_strings struct strings packages = { 0 };
    struct stat info;
    if (!*layer->name)
        return error_set(err, 0, "it needs a value");
    if (stat(path, &info) < 0)
        return errno == ENOENT
                   ? error_set(err, 0,
                               "there is no such file or folder\na driver is " DRIVER_OF_RUNNER
                               ", or the path of a folder, a .deb or a tarball")
                   : error_set(err, errno, "cannot read it");
    if (S_ISREG(info.st_mode))
        strings_add(&packages, path);
    else if (!S_ISDIR(info.st_mode))
        return error_set(err, 0, "it is neither a file nor a folder\nsave it to a file first");
    else if (read_folder(layer, path, &packages, contents, err) < 0)
        return -1;
    layer->is_in_place = !packages.count;
    if (!packages.count)
        return 0;
    contents_clear(contents);
    *contents = (struct driver_contents){ 0 };
    if (packages_unpack(&packages, settings->cache_dir, &driver->stored, err) < 0 ||
        take_source(layer, driver->stored.path, err) < 0)
        return -1;
    contents_read(layer, contents);
    return 0;
}

int driver_open(const char *given, const struct file_settings *settings, struct image *ret,
                struct error *err)
{
    *ret = (struct image){ .layer = { RRUN__LAYER__KIND__DRIVER, xstrdup(given),
                                      .at = DRIVER_FOLDER } };
    struct file_layer *layer = &ret->layer;
    __attribute__((cleanup(contents_clear))) struct driver_contents contents = { 0 };
    auto_strings struct strings warnings = { 0 };
    if (find_contents(ret, settings, &contents, err) < 0 || layer_open_source(layer, err) < 0 ||
        driver_check(layer, &contents, !layer->is_in_place, &warnings, err) < 0)
        return error_context(err, "--driver %s", given);
    for (size_t i = 0; !settings->quiet && i < warnings.count; i++)
        say("warning: --driver %s: %s", given, warnings.items[i]);
    name_driver(layer, &contents, settings->cache_dir);
    lead_loaders(layer, &contents);
    add_libraries(layer, &contents);
    layer->handle = handle_make(settings->cache_dir, layer->source);
    if (settings->verbose)
        say("the driver %s is %s %s", given, layer->title ? layer->title : "version",
            layer->version ? layer->version : "(unknown)");
    return 0;
}
