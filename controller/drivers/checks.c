#include "controller/drivers/checks.h"

#include "base/arch.h"
#include "base/elf_file.h"
#include "base/path.h"
#include "proto/driver_version.h"

static const char *shown(const struct file_layer *layer, const char *path)
{
    return path_below(path, layer->at);
}

static int check_library(const struct file_layer *layer, const struct driver_contents *contents,
                         const char *path, struct error *err)
{
    auto_free char *source = contents_locate(layer, path);
    if (!source)
        return error_set(err, 0, "its %s is a link to nothing inside it", shown(layer, path));
    struct elf_file *elf = elf_file_read(source);
    int result = !elf ? error_set(err, 0, "its %s is damaged, or no library", shown(layer, path))
                 : !elf->native ? error_set(err, 0, "its %s is for another architecture than %s",
                                            shown(layer, path), ARCH_NAME)
                                : 0;
    for (size_t i = 0; result == 0 && i < elf->needs.count; i++) {
        const char *name = elf->needs.items[i].name;
        if (library_goes_with_driver(name) && !contents_find(contents, name))
            result = error_set(err, 0,
                               "it lacks %s, which its %s needs\nnothing of the runner's driver is "
                               "used, so name a folder with all of the driver's packages",
                               name, path_name(path));
    }
    elf_file_free(elf);
    return result;
}

static int refuse_two(const struct file_layer *layer, const char *first, const char *second,
                      struct error *err)
{
    return error_set(err, 0,
                     "it holds two versions of one driver, %s and %s\ngive each a --driver of its "
                     "own",
                     shown(layer, first), shown(layer, second));
}

/* A later package replaces the link of an earlier one, and leaves its file. */
static int check_one_version(const struct file_layer *layer, const struct driver_contents *contents,
                             const struct driver_door *door, bool is_unpacked, struct error *err)
{
    if (door > contents->doors.items && door->entry && door[-1].entry == door->entry)
        return refuse_two(layer, door[-1].path, door->path, err);
    auto_free char *own = contents_locate(layer, door->path);
    for (size_t i = 0; is_unpacked && door->entry && i < contents->libraries.count; i++) {
        const char *path = contents->libraries.items[i];
        auto_free char *other =
            library_entry(path_name(path)) == door->entry ? contents_locate(layer, path) : NULL;
        if (other && !string_is(path_name(other), path_name(own)) &&
            strlen(path_name(other)) > strlen(door->entry->library))
            return refuse_two(layer, path, door->path, err);
    }
    return 0;
}

static void check_compiler(const struct file_layer *layer, const struct driver_contents *contents,
                           const struct driver_door *door, struct strings *warnings)
{
    const struct driver_family *family = library_family(path_name(door->path));
    if (!family || !family->compiler)
        return;
    array_each(path, &contents->libraries)
        if (string_after(path_name(*path), family->compiler))
            return;
    auto_free char *source = contents_locate(layer, door->path);
    if (library_mentions(source, family->compiler))
        strings_format(
            warnings,
            "it lacks its compiler, %s, and the runner's is not used\nname a folder with "
            "all of the driver's packages",
            family->compiler);
}

static int check_doorless(const struct file_layer *layer, const struct driver_contents *contents,
                          struct strings *warnings, struct error *err)
{
    array_each(path, &contents->libraries) {
        const char *name = path_name(*path);
        if (name_is_always_runners(name))
            return error_set(err, 0,
                             "%s must match the kernel's module, so it is always the runner's\n"
                             "choose a runner with --require 'driver >= VERSION'",
                             name);
        if (library_entry(name) && library_entry(name)->api == API_VULKAN)
            return error_set(err, 0, "it has %s, but no ICD file for it in share/vulkan/icd.d",
                             name);
        if (library_entry(name))
            return check_library(layer, contents, *path, err);
    }
    array_each(path, &contents->libraries)
        if (library_is_driver(path_name(*path)))
            return error_set(err, 0,
                             "it holds %s, which is only a part of a driver\nadd the rest, or use "
                             "--send and LD_LIBRARY_PATH to try this part with the runner's",
                             path_name(*path));
    if (contents->strays.count)
        return error_set(err, 0, "%s", contents->strays.items[0]);
    if (!contents->libraries.count)
        return error_set(err, 0,
                         "it holds no driver\nname an install prefix, a folder laid out like /, a "
                         ".deb, a tarball, or a folder of those");
    strings_add(warnings, "it has no ICD file and no driver that rrun knows, so its libraries only "
                          "come first in LD_LIBRARY_PATH");
    return 0;
}

int driver_check(const struct file_layer *layer, const struct driver_contents *contents,
                 bool is_unpacked, struct strings *warnings, struct error *err)
{
    array_each(folder, &contents->folders)
        if (strpbrk(*folder, ":;,$"))
            return error_set(err, 0,
                             "its folder '%s' cannot be in a loader's search path\nrename it",
                             shown(layer, *folder));
    if (!contents->doors.count)
        return check_doorless(layer, contents, warnings, err);
    array_each(door, &contents->doors)
        if (check_one_version(layer, contents, door, is_unpacked, err) < 0 ||
            check_library(layer, contents, door->path, err) < 0)
            return -1;
    strings_add_all(warnings, &contents->strays);
    check_compiler(layer, contents, contents->doors.items, warnings);
    return 0;
}
