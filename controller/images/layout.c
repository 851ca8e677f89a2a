#include "controller/images/layout.h"

#include "base/arch.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/images/unpack.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define OWN_PLATFORM "linux/" ARCH_OCI_NAME
enum {
    JSON_MAX_BYTES = 4 * 1024 * 1024, /* as registries and skopeo have it */
    IMAGES_MAX = 10000,
    IMAGE_LAYERS_MAX = 1024,
    INDEX_DEPTH_MAX = 8
};

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

bool digest_parse(const char *text, struct digest *ret)
{
    static const char digits[] = "0123456789abcdef";
    const char *hex = text ? string_after(text, "sha256:") : NULL;
    if (!hex || strspn(hex, digits) != 2 * sizeof ret->bytes || hex[2 * sizeof ret->bytes])
        return false;
    for (size_t i = 0; i < sizeof ret->bytes; i++)
        ret->bytes[i] = (uint8_t)((strchr(digits, hex[2 * i]) - digits) << 4 |
                                  (strchr(digits, hex[2 * i + 1]) - digits));
    return true;
}

int image_folder_open(const struct image_folder *folder, const char *path, struct error *err)
{
    auto_free char *real = folder->is_unpacked ? root_resolve(folder->fd, path) : xstrdup(path);
    if (!real && errno == EXDEV)
        return error_set(err, 0, "its entry '%s' points outside it", path);
    auto_close int fd = real ? openat(folder->fd, real, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0)
        return errno == ENOENT ? error_set(err, 0, "it is damaged: %s is missing", path)
                               : error_set(err, errno, "cannot read %s", path);
    return S_ISREG(info.st_mode) ? fd_take(&fd)
                                 : error_set(err, 0, "it is damaged: %s is no file", path);
}

/* `expected` and `ret_digest` may be NULL. */
static json_t *read_json(const struct image_folder *folder, const char *path,
                         const struct digest *expected, struct digest *ret_digest,
                         struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_close int fd = image_folder_open(folder, path, err);
    if (fd < 0)
        return NULL;
    if (fd_read_all(fd, JSON_MAX_BYTES, &text) < 0) {
        if (errno == EFBIG)
            error_format(err, 0, "its %s is larger than %d MiB", path, JSON_MAX_BYTES >> 20);
        else
            error_format(err, errno, "cannot read %s", path);
        return NULL;
    }
    struct digest digest = digest_of(buffer_text(&text), text.size);
    if (ret_digest)
        *ret_digest = digest;
    if (expected && !digest_equal(&digest, expected)) {
        error_format(err, 0, "it is damaged: %s does not match its digest", path);
        return NULL;
    }
    json_error_t why;
    json_t *json = json_loadb(buffer_text(&text), text.size, 0, &why);
    if (!json)
        error_format(err, 0, "it is damaged: %s:%d: %s", path, why.line, why.text);
    return json;
}

static char *blob_path(const json_t *descriptor, struct digest *ret, struct error *err)
{
    const char *text = text_at(descriptor, "digest");
    if (digest_parse(text, ret))
        return xformat("blobs/sha256/%s", digest_to_hex(ret).text);
    error_format(err, 0, "it is damaged: '%s' is no SHA-256 digest", text ? text : "");
    return NULL;
}

static json_t *read_blob(const struct image_folder *folder, const json_t *descriptor,
                         struct digest *ret_digest, struct error *err)
{
    auto_free char *path = blob_path(descriptor, ret_digest, err);
    return path ? read_json(folder, path, ret_digest, NULL, err) : NULL;
}

/* Of a config, or a descriptor's "platform". What is left unsaid is taken to fit. */
static char *platform_of(const json_t *object)
{
    const char *os = text_at(object, "os"), *architecture = text_at(object, "architecture");
    return xformat("%s/%s", os && *os ? os : "linux",
                   architecture && *architecture ? architecture : ARCH_OCI_NAME);
}

static int refuse_platform(const char *others, struct error *err)
{
    return error_set(err, 0, "it is for %s, not for " OWN_PLATFORM, others);
}

static int take_config(const json_t *config, struct image_manifest *manifest, struct error *err)
{
    auto_free char *platform = platform_of(config);
    if (!string_is(platform, OWN_PLATFORM))
        return refuse_platform(platform, err);
    const json_t *ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    if (json_array_size(ids) && json_array_size(ids) != manifest->layers.count)
        return error_set(err, 0, "it is damaged: it has %zu layers, and its config lists %zu",
                         manifest->layers.count, json_array_size(ids));
    if (!manifest->layers.count)
        return error_set(err, 0, "it has no layers");
    if (manifest->layers.count > IMAGE_LAYERS_MAX)
        return error_set(err, 0, "it has over %d layers\nmerge some", IMAGE_LAYERS_MAX);
    struct hasher hasher;
    hasher_start(&hasher);
    for (size_t i = 0; i < manifest->layers.count; i++) {
        struct manifest_layer *layer = &manifest->layers.items[i];
        layer->has_tar_digest =
            digest_parse(json_string_value(json_array_get(ids, i)), &layer->tar_digest);
        if (!layer->has_tar_digest && !layer->has_file_digest)
            return error_set(err, 0, "it is damaged: its config has no digest for %s", layer->path);
        hasher_add(&hasher, layer->has_tar_digest ? &layer->tar_digest : &layer->file_digest,
                   sizeof(struct digest));
    }
    manifest->key = hasher_finish(&hasher);
    json_t *variables = json_object_get(json_object_get(config, "config"), "Env");
    manifest->variables = json_is_array(variables) ? json_incref(variables) : json_array();
    return 0;
}

static int take_oci_manifest(const struct image_folder *folder, const json_t *json,
                             struct image_manifest *manifest, struct error *err)
{
    size_t i;
    const json_t *descriptor;
    json_array_foreach(json_object_get(json, "layers"), i, descriptor) {
        struct manifest_layer layer = { .has_file_digest = true };
        if (!(layer.path = blob_path(descriptor, &layer.file_digest, err)))
            return -1;
        array_push(&manifest->layers, layer);
    }
    json_auto_t *config = read_blob(folder, json_object_get(json, "config"), &manifest->id, err);
    return config ? take_config(config, manifest, err) : -1;
}

static int check_count(const json_t *images, struct error *err)
{
    if (json_array_size(images) <= IMAGES_MAX)
        return 0;
    return error_set(err, 0, "it lists over %d images\ncopy the one that you want to a new folder",
                     IMAGES_MAX);
}

/* As the spec says, the first that fits is taken. */
static int take_from_index(const struct image_folder *folder, const json_t *descriptors,
                           unsigned depth, struct image_manifest *manifest, struct error *err)
{
    if (check_count(descriptors, err) < 0)
        return -1;
    auto_strings struct strings others = { 0 };
    size_t i;
    const json_t *descriptor;
    json_array_foreach(descriptors, i, descriptor) {
        auto_free char *platform = platform_of(json_object_get(descriptor, "platform"));
        if (!string_is(platform, OWN_PLATFORM)) {
            if (!string_is(platform, "unknown/unknown"))
                strings_add_new(&others, platform);
            continue;
        }
        json_auto_t *json = read_blob(folder, descriptor, &(struct digest){ 0 }, err);
        const json_t *inner = json_object_get(json, "manifests");
        if (inner && depth == INDEX_DEPTH_MAX)
            return error_set(err, 0, "it is damaged: its indexes nest too deeply");
        return !json   ? -1
               : inner ? take_from_index(folder, inner, depth + 1, manifest, err)
                       : take_oci_manifest(folder, json, manifest, err);
    }
    auto_free char *list = strings_join(&others, ", ");
    return others.count ? refuse_platform(list, err) : error_set(err, 0, "it holds no image");
}

static void add_name(struct strings *names, const char *name)
{
    if (name)
        strings_add(names, name);
}

/* Of an OCI descriptor, or an element of Docker's list. The fullest comes first. */
static void names_of(const json_t *image, struct strings *names)
{
    const json_t *annotations = json_object_get(image, "annotations"), *tag;
    add_name(names, text_at(annotations, "io.containerd.image.name"));
    add_name(names, text_at(annotations, "org.opencontainers.image.ref.name"));
    size_t i;
    json_array_foreach(json_object_get(image, "RepoTags"), i, tag)
        add_name(names, json_string_value(tag));
}

/* HOST/library/debian:12 answers to that, to debian:12 and to 12. */
static bool answers_to(const struct strings *names, const char *tag, bool in_full)
{
    array_each(name, names) {
        size_t size = strlen(*name), tag_size = strlen(tag);
        if (string_is(*name, tag) || (!in_full && size > tag_size && string_ends_with(*name, tag) &&
                                      strchr(":/", (*name)[size - tag_size - 1])))
            return true;
    }
    return false;
}

/* Gives the images that the tag names. Several of one name are that image's platforms. */
static json_t *choose(const json_t *images, const char *tag, struct error *err)
{
    json_auto_t *chosen = json_array();
    auto_strings struct strings all = { 0 }, taken = { 0 };
    for (int in_full = 1; in_full >= 0 && !json_array_size(chosen); in_full--)
        for (size_t i = 0; i < json_array_size(images); i++) {
            json_t *image = json_array_get(images, i);
            auto_strings struct strings names = { 0 };
            names_of(image, &names);
            if (names.count)
                strings_add_new(&all, names.items[0]);
            if (tag && !answers_to(&names, tag, in_full))
                continue;
            json_array_append(chosen, image);
            if (names.count)
                strings_add_new(&taken, names.items[0]);
            else if (!json_object_get(image, "platform"))
                strings_add(&taken, "");
        }
    auto_free char *list = all.count ? strings_join(&all, ", ") : xstrdup("none");
    bool are_alike = json_array_size(chosen) > 0;
    for (size_t i = 1; i < json_array_size(chosen); i++)
        are_alike &= string_is(text_at(json_array_get(chosen, i), "digest"),
                               text_at(json_array_get(chosen, 0), "digest"));
    if (tag && !json_array_size(chosen))
        error_format(err, 0, "it has no tag '%s'\nits tags: %s", tag, list);
    else if (taken.count > 1 && !are_alike)
        error_format(err, 0, "it holds several images\nchoose one with PATH:TAG; its tags: %s",
                     list);
    else
        return json_incref(chosen);
    return NULL;
}

static int take_docker_image(const struct image_folder *folder, const json_t *image,
                             struct image_manifest *manifest, struct error *err)
{
    size_t i;
    const json_t *path;
    json_array_foreach(json_object_get(image, "Layers"), i, path) {
        if (!json_is_string(path))
            return error_set(err, 0, "it is damaged: manifest.json has a layer with no path");
        array_push(&manifest->layers,
                   (struct manifest_layer){ .path = xstrdup(json_string_value(path)) });
    }
    const char *config_path = text_at(image, "Config");
    if (!config_path)
        return error_set(err, 0, "it is damaged: manifest.json names no config");
    /* The config's file is named by its digest, in one of several ways. */
    const char *name = path_name(config_path), *bare = string_after(name, "sha256:");
    auto_free char *claimed = xformat("sha256:%.64s", bare ? bare : name);
    struct digest expected;
    json_auto_t *config =
        read_json(folder, config_path, digest_parse(claimed, &expected) ? &expected : NULL,
                  &manifest->id, err);
    return config ? take_config(config, manifest, err) : -1;
}

static bool has(int folder_fd, const char *name)
{
    return faccessat(folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool layout_is_in(int folder_fd)
{
    return has(folder_fd, "oci-layout") ||
           (!has(folder_fd, "usr") &&
            (has(folder_fd, "manifest.json") || has(folder_fd, "index.json")));
}

int layout_read(const struct image_folder *folder, const char *tag, struct image_manifest *ret,
                struct error *err)
{
    *ret = (struct image_manifest){ 0 };
    /* Since version 25, Docker writes both. */
    bool is_oci = has(folder->fd, "index.json") || !has(folder->fd, "manifest.json");
    json_auto_t *top = read_json(folder, is_oci ? "index.json" : "manifest.json", NULL, NULL, err);
    const json_t *images = is_oci ? json_object_get(top, "manifests") : top;
    json_auto_t *chosen = top && check_count(images, err) == 0 ? choose(images, tag, err) : NULL;
    if (!chosen)
        return -1;
    return is_oci ? take_from_index(folder, chosen, 0, ret, err)
                  : take_docker_image(folder, json_array_get(chosen, 0), ret, err);
}

void image_manifest_clear(struct image_manifest *manifest)
{
    array_each(layer, &manifest->layers)
        free(layer->path);
    free(manifest->layers.items);
    json_decref(manifest->variables);
}
