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
#define OCI_TYPE "application/vnd.oci.image."
#define DOCKER_TYPE "application/vnd.docker."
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

/* Globs for the media types of an image's parts. Docker's stand in OCI layouts too. */
static const char *const manifest_types[] = { OCI_TYPE "manifest.v1+json", OCI_TYPE "index.v1+json",
                                              DOCKER_TYPE "distribution.manifest.*", NULL };
static const char *const config_types[] = { OCI_TYPE "config.v1+json",
                                            DOCKER_TYPE "container.image.v1+json", NULL };
static const char *const layer_types[] = { OCI_TYPE "layer.*", DOCKER_TYPE "image.rootfs.*", NULL };

/* A type that is left unsaid is taken to fit. */
static bool has_type(const json_t *descriptor, const char *key, const char *const *types)
{
    const char *type = text_at(descriptor, key);
    return !type || !*type || string_matches_any(type, types);
}

/* An index may also list signatures, attestations and what later versions of the spec add. */
static bool is_image(const json_t *descriptor)
{
    const json_t *annotations = json_object_get(descriptor, "annotations");
    return has_type(descriptor, "mediaType", manifest_types) &&
           has_type(descriptor, "artifactType", config_types) &&
           !string_is(text_at(json_object_get(descriptor, "platform"), "os"), "unknown") &&
           !text_at(annotations, "io.containerd.manifest.subject");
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
    json_t *json = json_loadb(buffer_text(&text), text.size, JSON_ALLOW_NUL, &why);
    if (!json)
        error_format(err, 0, "it is damaged: %s:%d: %s", path, why.line, why.text);
    return json;
}

static char *blob_path(const json_t *descriptor, const char *const *types, struct digest *ret,
                       struct error *err)
{
    const char *text = text_at(descriptor, "digest"), *type = text_at(descriptor, "mediaType");
    if (!has_type(descriptor, "mediaType", types))
        error_format(err, 0, "it is no container image: a part of it has the type %s", type);
    else if (type && string_ends_with(type, "+encrypted"))
        error_format(err, 0, "it is encrypted\ndecrypt it with 'skopeo copy --decryption-key'");
    else if (!digest_parse(text, ret))
        error_format(err, 0, "its digest '%s' is no SHA-256, the only kind that rrun checks",
                     text ? text : "");
    else
        return xformat("blobs/sha256/%s", digest_to_hex(ret).text);
    return NULL;
}

static json_t *read_blob(const struct image_folder *folder, const json_t *descriptor,
                         const char *const *types, struct digest *ret_digest, struct error *err)
{
    auto_free char *path = blob_path(descriptor, types, ret_digest, err);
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
    const json_t *rootfs = json_object_get(config, "rootfs"),
                 *ids = json_object_get(rootfs, "diff_ids");
    if (!has_type(rootfs, "type", (const char *[]){ "layers", NULL }))
        return error_set(err, 0, "its rootfs is of the unknown type '%s'", text_at(rootfs, "type"));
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
        if (!(layer.path = blob_path(descriptor, layer_types, &layer.file_digest, err)))
            return -1;
        array_push(&manifest->layers, layer);
    }
    json_auto_t *config =
        read_blob(folder, json_object_get(json, "config"), config_types, &manifest->id, err);
    return config ? take_config(config, manifest, err) : -1;
}

static int check_count(const json_t *images, struct error *err)
{
    if (json_array_size(images) <= IMAGES_MAX)
        return 0;
    return error_set(err, 0, "it lists over %d images\ncopy the one that you want to a new folder",
                     IMAGES_MAX);
}

/* Gives "" for the variant that every processor of the architecture has. */
static const char *variant_of(const json_t *descriptor)
{
    const char *variant = text_at(json_object_get(descriptor, "platform"), "variant");
    return !variant || string_among(variant, (const char *[]){ "v1", "v8", NULL }) ? "" : variant;
}

/* Takes the first that fits, as the spec says. The runners' processors are not known here, so only
 * the lowest variant fits: amd64/v3 would crash a test on an old one. */
static int take_from_index(const struct image_folder *folder, const json_t *descriptors,
                           unsigned depth, struct image_manifest *manifest, struct error *err)
{
    if (check_count(descriptors, err) < 0)
        return -1;
    auto_strings struct strings others = { 0 };
    size_t i;
    const json_t *descriptor, *best = NULL;
    json_array_foreach(descriptors, i, descriptor) {
        if (!is_image(descriptor))
            continue;
        auto_free char *platform = platform_of(json_object_get(descriptor, "platform"));
        if (!string_is(platform, OWN_PLATFORM))
            strings_add_new(&others, platform);
        else if (!best || strverscmp(variant_of(descriptor), variant_of(best)) < 0)
            best = descriptor;
    }
    auto_free char *list = strings_join(&others, ", ");
    if (!best)
        return others.count ? refuse_platform(list, err) : error_set(err, 0, "it holds no image");
    json_auto_t *json = read_blob(folder, best, manifest_types, &(struct digest){ 0 }, err);
    const json_t *inner = json_object_get(json, "manifests");
    if (inner && depth == INDEX_DEPTH_MAX)
        return error_set(err, 0, "it is damaged: its indexes nest too deeply");
    return !json   ? -1
           : inner ? take_from_index(folder, inner, depth + 1, manifest, err)
                   : take_oci_manifest(folder, json, manifest, err);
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
            if (!is_image(image))
                continue;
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
    bool has_list = has(folder->fd, "manifest.json");
    json_auto_t *index = NULL, *list = NULL;
    if ((!has_list || has(folder->fd, "index.json")) &&
        !(index = read_json(folder, "index.json", NULL, NULL, err)))
        return -1;
    /* Since version 25, Docker writes both, and 25.0 left an image with no tag out of the index. */
    const json_t *images = json_object_get(index, "manifests");
    bool is_oci = !has_list || json_array_size(images);
    if (!is_oci && !(images = list = read_json(folder, "manifest.json", NULL, NULL, err)))
        return -1;
    if (json_is_object(list))
        return error_set(err, 0,
                         "its manifest.json is not that of 'docker save'\nif skopeo wrote it, copy "
                         "to oci: in place of dir:");
    json_auto_t *chosen = check_count(images, err) == 0 ? choose(images, tag, err) : NULL;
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
