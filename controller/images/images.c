#include "controller/images/images.h"

#include "base/arch.h"
#include "base/elf_file.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/images/handles.h"
#include "controller/images/layout.h"
#include "controller/images/registry.h"
#include "controller/images/unpack.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define REGISTRY_PREFIX "docker://"

struct opening {
    const struct file_settings *settings;
    struct image *image;
    const char *tag;       /* or NULL */
    int archive_fd;        /* for an archive */
    struct digest pointer; /* for an archive or a registry: what stands for it in the store */
    struct image_folder folder;
    struct image_manifest manifest;
};

/* Puts an OCI layout, or the like, in an empty folder. */
typedef int image_fetcher(struct opening *opening, const struct stored *folder, struct error *err);

bool image_is_path(const char *given)
{
    return !string_is(given, IMAGE_OF_RUNNER) && !string_is(given, IMAGE_OF_CALLER) &&
           !string_after(given, REGISTRY_PREFIX);
}

/* A shell leaves the "~" of --image=~/root as it is. */
char *image_locate(const char *given, const char *cwd)
{
    const char *home = getenv("HOME"), *below_home = home ? string_after(given, "~/") : NULL;
    return below_home ? path_join(home, below_home) : path_join(cwd, given);
}

/* It may take minutes, but a launcher's stderr belongs to its test. */
static void announce(const struct opening *opening, const char *deed)
{
    if (opening->settings->verbose || (!opening->settings->quiet && isatty(STDERR_FILENO)))
        say("%s the image %s", deed, opening->image->layer.name);
}

static int unpack_layers(void *context, int root_fd, struct error *err)
{
    const struct opening *opening = context;
    announce(opening, "unpacking");
    struct tar_totals totals = { 0 };
    array_each(layer, &opening->manifest.layers) {
        auto_close int fd = image_folder_open(&opening->folder, layer->path, err);
        if (fd < 0)
            return -1;
        struct tar_source source = { fd, true, layer->has_file_digest ? &layer->file_digest : NULL,
                                     layer->has_tar_digest ? &layer->tar_digest : NULL, &totals };
        if (unpack_tar(root_fd, &source, err) < 0)
            return error_context(err, "layer %s", layer->path);
    }
    return 0;
}

static void take_stored(struct image *image, const char *id, const json_t *variables)
{
    image->layer.source = realpath(image->stored.path, NULL);
    image->layer.id = xstrdup(id);
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *text = json_string_value(json_array_get(variables, i));
        if (text && *text != '=' && strchr(text, '='))
            strings_add(&image->layer.environment, text);
    }
}

static int open_layout(struct opening *opening, struct error *err)
{
    const struct image_manifest *manifest = &opening->manifest;
    if (layout_read(&opening->folder, opening->tag, &opening->manifest, err) < 0 ||
        store_get(opening->settings->cache_dir, &manifest->key, unpack_layers, opening,
                  &opening->image->stored, err) < 0)
        return -1;
    auto_free char *id = xformat("sha256:%s", digest_to_hex(&manifest->id).text);
    take_stored(opening->image, id, manifest->variables);
    return 0;
}

/* One index gives each architecture another image, and machines may share a home folder. */
static struct digest note_key(const struct opening *opening)
{
    auto_free char *text = xformat(ARCH_OCI_NAME " %s", digest_to_hex(&opening->pointer).text);
    return digest_of(text, strlen(text));
}

static bool recall(struct opening *opening)
{
    const char *cache_dir = opening->settings->cache_dir, *id, *root;
    auto_buffer struct buffer text = { 0 };
    struct digest key = note_key(opening);
    json_auto_t *note = store_read_note(cache_dir, &key, &text)
                            ? json_loads(buffer_text(&text), JSON_ALLOW_NUL, NULL)
                            : NULL;
    json_t *variables;
    if (json_unpack(note, "{s:s, s:s, s:o}", "id", &id, "root", &root, "env", &variables) < 0 ||
        !digest_parse(root, &key) || !store_find(cache_dir, &key, &opening->image->stored))
        return false;
    take_stored(opening->image, id, variables);
    return true;
}

static void remember(const struct opening *opening)
{
    auto_free char *root = xformat("sha256:%s", digest_to_hex(&opening->manifest.key).text);
    json_auto_t *note = json_pack("{s:s, s:s, s:O}", "id", opening->image->layer.id, "root", root,
                                  "env", opening->manifest.variables);
    auto_free char *text = json_dumps(note, JSON_COMPACT);
    struct digest key = note_key(opening);
    if (text)
        store_write_note(opening->settings->cache_dir, &key, text);
}

/* Of many calls that start at once, one does the work. */
static int open_once(struct opening *opening, image_fetcher *fetch, struct error *err)
{
    const char *cache_dir = opening->settings->cache_dir;
    if (recall(opening))
        return 0;
    auto_close int lock_fd = store_lock(cache_dir, &opening->pointer, err);
    if (lock_fd >= 0 && recall(opening))
        return 0;
    __attribute__((cleanup(store_drop))) struct stored scratch = { 0 };
    if (lock_fd < 0 || store_scratch(cache_dir, &scratch, err) < 0 ||
        fetch(opening, &scratch, err) < 0)
        return -1;
    opening->folder = (struct image_folder){ scratch.fd, .is_unpacked = true };
    if (open_layout(opening, err) < 0)
        return -1;
    remember(opening);
    return 0;
}

static int fetch_from_registry(struct opening *opening, const struct stored *folder,
                               struct error *err)
{
    announce(opening, "fetching");
    return registry_copy(opening->image->layer.name, &opening->pointer, folder->path, err);
}

static int fetch_from_archive(struct opening *opening, const struct stored *folder,
                              struct error *err)
{
    if (unpack_tar(folder->fd, &(struct tar_source){ opening->archive_fd }, err) < 0)
        return -1;
    if (layout_is_in(folder->fd))
        return 0;
    return error_set(err, 0,
                     "it has neither index.json nor manifest.json, so it is no image archive\nif "
                     "it holds a root file system, unpack it and name the folder");
}

static int check_root_folder(int fd, struct error *err)
{
    static const char *const folders[] = { "bin", "usr", "lib", "lib64", "sbin", "etc" };
    static const char *const programs[] = { "bin/sh", "usr/bin/env" };
    bool is_root = false;
    for (size_t i = 0; i < COUNT_OF(folders) && !is_root; i++)
        is_root = faccessat(fd, folders[i], F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_root)
        return error_set(
            err, 0, "it is neither an OCI layout nor a root folder, which has bin, lib or usr");
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        auto_free char *real = root_resolve(fd, programs[i]);
        auto_free char *path = real ? xformat("/proc/self/fd/%d/%s", fd, real) : NULL;
        struct elf_file *elf = path ? elf_file_read(path) : NULL;
        bool is_program = elf, is_native = elf && elf->native;
        elf_file_free(elf);
        if (is_program)
            return is_native ? 0
                             : error_set(err, 0, "its /%s is for another architecture than %s",
                                         programs[i], ARCH_NAME);
    }
    return 0;
}

static int open_callers(struct file_layer *layer)
{
    layer->source = xstrdup("/");
    if (getenv("PATH"))
        strings_format(&layer->environment, "PATH=%s", getenv("PATH"));
    return 0;
}

/* A tag may hold colons too, so the path ends at the first one that leaves something that exists.
 */
static char *split_tag(const char *given, const char *cwd, const char **ret_tag)
{
    char *path = image_locate(given, cwd);
    for (const char *colon = given; access(path, F_OK) < 0 && (colon = strchr(colon, ':'));) {
        auto_free char *head = xstrndup(given, (size_t)(colon++ - given)),
                       *shorter = image_locate(head, cwd);
        if (*head && *colon && access(shorter, F_OK) == 0) {
            path[strlen(shorter)] = 0;
            *ret_tag = colon;
        }
    }
    return path;
}

static int open_path(struct opening *opening, struct error *err)
{
    struct file_layer *layer = &opening->image->layer;
    auto_free char *path = split_tag(layer->name, opening->settings->cwd, &opening->tag);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    if (fd < 0 && errno == ENOENT)
        return error_set(err, 0,
                         "there is no such file or folder\nan image is runner, caller, PATH[:TAG], "
                         "or " REGISTRY_PREFIX "REF for one in a registry");
    if (fd < 0 || fstat(fd, &info) < 0)
        return error_set(err, errno, "cannot read it");
    if (S_ISREG(info.st_mode)) {
        opening->archive_fd = fd;
        opening->pointer = store_key_of_file(fd, opening->tag ? opening->tag : "");
        return open_once(opening, fetch_from_archive, err);
    }
    if (!S_ISDIR(info.st_mode))
        return error_set(err, 0,
                         "it is neither a file nor a folder\nsave the image to a file first");
    opening->folder.fd = fd;
    if (layout_is_in(fd))
        return open_layout(opening, err);
    if (opening->tag)
        return error_set(err, 0, "%s is no OCI layout, so it has no tags", path);
    layer->source = realpath(path, NULL);
    return check_root_folder(fd, err);
}

int image_open(const char *given, const struct file_settings *settings, struct image *ret,
               struct error *err)
{
    *ret = (struct image){ .layer = { RRUN__LAYER__KIND__SYSTEM, xstrdup(given), .at = "/" } };
    struct opening opening = { settings, ret };
    int result = !*given                             ? error_set(err, 0, "it needs a value")
                 : string_is(given, IMAGE_OF_CALLER) ? open_callers(&ret->layer)
                 : image_is_path(given)              ? open_path(&opening, err)
                 : registry_resolve(given, &opening.pointer, err) < 0
                     ? -1
                     : open_once(&opening, fetch_from_registry, err);
    image_manifest_clear(&opening.manifest);
    if (result < 0 || layer_open_source(&ret->layer, err) < 0)
        return error_context(err, "--image %s", given);
    ret->layer.is_in_place = !ret->stored.path;
    ret->layer.handle = handle_make(settings->cache_dir, ret->layer.source);
    return 0;
}

bool image_recall(const Rrun__Layer *recorded, const struct file_settings *settings,
                  struct image *ret)
{
    *ret = (struct image){ .layer = { recorded->kind, xstrdup(text_of(recorded->name)),
                                      .at = text_of(recorded->at) } };
    struct error ignored;
    ret->layer.source = handle_find(settings->cache_dir, text_of(recorded->handle), &ret->stored);
    ret->layer.is_in_place = !ret->stored.path;
    return path_is_clean(ret->layer.at) && layer_open_source(&ret->layer, &ignored) == 0;
}

void image_clear(struct image *image)
{
    layer_clear(&image->layer);
    stored_clear(&image->stored);
}
