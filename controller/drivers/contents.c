#include "controller/drivers/contents.h"

#include "base/arch.h"
#include "base/elf_file.h"
#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"
#include "controller/files/find/icd.h"

#include <fcntl.h>
#include <stdlib.h>

#define PREFIXES "{.,usr,usr/local,opt/*,opt/intel/oneapi/compiler/*}"
/* A build of Intel's driver leaves its libraries in bin. */
#define LIBRARY_FOLDERS "{lib/" ARCH_TRIPLET ",lib64,lib,bin,.}"
#define MANIFESTS "{{etc/OpenCL/vendors/,}*.icd,{share,etc}/vulkan/icd.d/*.json}"
enum {
    LINKS_MAX = 40 /* as in Linux */
};

struct driver_reader {
    const struct file_layer *layer;
    struct driver_contents *contents;
    struct strings prefixes;
};

/* Goes on from the folder `*real`. Gives false for what is not there or lies outside the layer. */
static bool follow(const struct file_layer *layer, char **real, const char *path, unsigned *links)
{
    auto_strings struct strings names = { 0 };
    strings_split(&names, path, "/");
    array_each(name, &names) {
        if (string_is(*name, "."))
            continue;
        auto_free char *next =
            string_is(*name, "..") ? path_parent(*real) : path_join(*real, *name);
        auto_free char *source = path_below(next, layer->at) ? layer_locate(layer, next) : NULL;
        auto_free char *link = source ? file_read_link(AT_FDCWD, source) : NULL;
        if (!source || (!link && errno != EINVAL))
            return false;
        auto_free char *target = link ? layer_link_target(layer, link) : NULL;
        const char *inside = target ? path_below(target, layer->at) : NULL;
        if (!link || inside) {
            free(*real);
            *real = xstrdup(link ? layer->at : next);
        }
        if (target && (++*links > LINKS_MAX || (!inside && target[0] == '/') ||
                       !follow(layer, real, inside ? inside : target, links)))
            return false;
    }
    return true;
}

static char *resolve(const struct file_layer *layer, const char *path)
{
    const char *rest = path_below(path, layer->at);
    auto_free char *real = xstrdup(layer->at);
    return rest && follow(layer, &real, rest, &(unsigned){ 0 }) ? xstrdup(real) : NULL;
}

char *contents_locate(const struct file_layer *layer, const char *path)
{
    auto_free char *real = resolve(layer, path);
    return real ? layer_locate(layer, real) : NULL;
}

/* Adds what matches below a folder of the layer, free of links. */
static void find(const struct file_layer *layer, const char *folder, const char *pattern,
                 struct strings *paths)
{
    auto_free char *source = layer_locate(layer, folder);
    auto_strings struct strings found = { 0 };
    pattern_find(source, pattern, &found);
    array_each(each, &found) {
        auto_free char *path = xformat("%s%s", folder, *each + strlen(source)),
                       *real = resolve(layer, path);
        if (real)
            strings_add_new(paths, real);
    }
}

static bool is_shared_library(const char *name)
{
    const char *suffix = string_after(name, "lib") ? strstr(name, ".so") : NULL;
    return suffix && !suffix[3 + strspn(suffix + 3, "0123456789.")];
}

static void add_folder(struct driver_reader *reader, const char *folder)
{
    struct driver_contents *contents = reader->contents;
    auto_free char *source = layer_locate(reader->layer, folder);
    auto_strings struct strings names = { 0 };
    if (strings_contain(&contents->folders, folder) || folder_list(AT_FDCWD, source, &names) < 0)
        return;
    size_t count = contents->libraries.count;
    array_each(name, &names)
        if (is_shared_library(*name))
            strings_format(&contents->libraries, "%s/%s", folder, *name);
    if (contents->libraries.count > count)
        strings_add(&contents->folders, folder);
}

const char *contents_find(const struct driver_contents *contents, const char *name)
{
    array_each(path, &contents->libraries)
        if (string_is(path_name(*path), name))
            return *path;
    return NULL;
}

static void add_door(struct driver_reader *reader, const char *path, enum driver_api api,
                     const char *manifest)
{
    struct driver_contents *contents = reader->contents;
    auto_free char *real = resolve(reader->layer, path);
    const struct driver_entry *entry = library_entry(path_name(path));
    if (!real)
        return;
    array_each(door, &contents->doors)
        if (string_is(door->path, real))
            return;
    struct driver_door door = { entry, api, arena_strdup(&contents->arena, real),
                                manifest ? arena_strdup(&contents->arena, manifest) : NULL,
                                entry && string_is(path_name(path), entry->library) };
    array_push(&contents->doors, door);
}

static bool is_there(const struct driver_reader *reader, const char *path)
{
    auto_free char *source = contents_locate(reader->layer, path);
    struct stat info;
    return source && stat(source, &info) == 0 && S_ISREG(info.st_mode);
}

/* An ICD file names the place where the driver was meant to be installed, which it may not be. So
 * the longest end of that path that is found below one of the prefixes counts. */
static char *find_named(const struct driver_reader *reader, const char *own_prefix,
                        const char *name)
{
    if (path_below(name, reader->layer->at) && is_there(reader, name))
        return xstrdup(name);
    for (const char *end = strchr(name, '/'); end; end = strchr(end + 1, '/'))
        for (size_t i = 0; i <= reader->prefixes.count; i++) {
            auto_free char *path =
                xformat("%s%s", i ? reader->prefixes.items[i - 1] : own_prefix, end);
            if (is_there(reader, path))
                return xstrdup(path);
        }
    const char *path = contents_find(reader->contents, path_name(name));
    return path ? xstrdup(path) : NULL;
}

/* Mesa installs ICD files for 32-bit programs beside the others. */
static bool is_for_another_machine(const char *manifest)
{
    return string_matches_any(path_name(manifest),
                              (const char *[]){ "*.i?86.json", "*32.*", NULL });
}

/* `library` is what the manifest names, or NULL. */
static void add_stray(struct driver_reader *reader, const char *manifest, const char *library)
{
    const char *name = path_below(manifest, reader->layer->at);
    auto_free char *line =
        library ? xformat("its %s names %s, which it does not hold", name, library)
        : string_ends_with(name, ".icd")
            ? xformat("its %s names no library", name)
            : xformat("its %s is not valid JSON, or has no ICD.library_path", name);
    strings_add_new(&reader->contents->strays, line);
}

static void read_manifests(struct driver_reader *reader, const char *prefix)
{
    auto_strings struct strings manifests = { 0 };
    find(reader->layer, prefix, MANIFESTS, &manifests);
    array_each(manifest, &manifests) {
        auto_free char *source = layer_locate(reader->layer, *manifest),
                       *text = file_read_line(AT_FDCWD, source);
        struct icd_libraries named = { 0 };
        if (text && !is_for_another_machine(*manifest))
            icd_parse_manifest(*manifest, text, prefix, &named);
        auto_free char *path =
            named.drivers.count ? find_named(reader, prefix, named.drivers.items[0]) : NULL;
        if (path)
            add_door(reader, path, string_ends_with(*manifest, ".icd") ? API_OPENCL : API_VULKAN,
                     *manifest);
        else if (!is_for_another_machine(*manifest))
            add_stray(reader, *manifest, strings_list(&named.drivers)[0]);
        strings_clear(&named.drivers);
        strings_clear(&named.layers);
    }
}

/* Where a folder has the name that a loader asks for, other versions beside it are left over. */
static bool is_left_over(const struct driver_reader *reader, const char *path,
                         const struct driver_entry *entry)
{
    auto_free char *folder = path_parent(path), *asked = path_join(folder, entry->library);
    return !string_is(path, asked) && is_there(reader, asked);
}

static bool has_manifest_for(const struct driver_contents *contents,
                             const struct driver_entry *entry)
{
    array_each(door, &contents->doors)
        if (door->entry == entry && door->manifest)
            return true;
    return false;
}

/* Vulkan's ICD file says more than a library's name, so there is no doing without it. */
static void add_known_doors(struct driver_reader *reader, const struct strings *paths)
{
    array_each(path, paths) {
        const struct driver_entry *entry = library_entry(path_name(*path));
        if (entry && entry->api != API_VULKAN && !name_is_always_runners(path_name(*path)) &&
            !has_manifest_for(reader->contents, entry) && !is_left_over(reader, *path, entry))
            add_door(reader, *path, entry->api, NULL);
    }
}

static void read_prefixes(struct driver_reader *reader, const char *pattern)
{
    struct driver_contents *contents = reader->contents;
    auto_strings struct strings folders = { 0 }, inner = { 0 };
    find(reader->layer, reader->layer->at, pattern, &reader->prefixes);
    array_each(prefix, &reader->prefixes)
        find(reader->layer, *prefix, LIBRARY_FOLDERS, &folders);
    array_each(folder, &folders)
        add_folder(reader, *folder);
    array_each(prefix, &reader->prefixes)
        read_manifests(reader, *prefix);
    add_known_doors(reader, &contents->libraries);
    /* Intel keeps its OpenCL drivers in folders of their own. */
    array_each(folder, &folders)
        if (!strings_contain(&reader->prefixes, *folder))
            find(reader->layer, *folder, "intel-*/lib*.so*", &inner);
    add_known_doors(reader, &inner);
}

static int by_entry(const void *a, const void *b)
{
    const struct driver_door *left = a, *right = b;
    size_t places[] = { left->entry ? (size_t)(left->entry - driver_entries) : SIZE_MAX,
                        right->entry ? (size_t)(right->entry - driver_entries) : SIZE_MAX };
    return places[0] != places[1] ? (places[0] > places[1]) - (places[0] < places[1])
                                  : strcmp(left->path, right->path);
}

void contents_read(const struct file_layer *layer, struct driver_contents *ret)
{
    *ret = (struct driver_contents){ 0 };
    struct driver_reader reader = { layer, ret };
    read_prefixes(&reader, PREFIXES);
    if (!ret->doors.count && !ret->libraries.count)
        read_prefixes(&reader, "*/" PREFIXES);
    array_sort(&ret->doors, by_entry);
    strings_clear(&reader.prefixes);
}

void contents_clear(struct driver_contents *contents)
{
    free(contents->doors.items);
    strings_clear(&contents->folders);
    strings_clear(&contents->libraries);
    strings_clear(&contents->strays);
    arena_clear(&contents->arena);
}
