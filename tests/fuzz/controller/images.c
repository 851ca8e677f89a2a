/* Images, which come from registries and other people's builds. */
#include "../fuzz.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/images/layout.h"
#include "controller/images/unpack.h"

#include <fcntl.h>
#include <unistd.h>

static void read_image(const struct image_folder *folder, const char *tag)
{
    struct image_manifest manifest;
    struct error err;
    if (layout_read(folder, tag, &manifest, &err) == 0)
        array_each(layer, &manifest.layers) {
            require(layer->has_file_digest || layer->has_tar_digest);
            fd_close(&(int){ image_folder_open(folder, layer->path, &err) });
        }
    image_manifest_clear(&manifest);
}

/* The input is a layer, which is applied over itself, and then read as an image's archive. */
FUZZ_TARGET(image)
{
    auto_close int outer_fd = scratch_make_empty("outer"),
                   root_fd = scratch_make_empty("outer/root");
    input_save((struct input){ "kept", 4 }, "outer/neighbour");
    struct error err;
    for (int i = 0; i < 2; i++) {
        auto_close int fd = open(input_save(input, "layer"), O_RDONLY | O_CLOEXEC);
        (void)unpack_tar(root_fd, &(struct tar_source){ fd, .is_layer = true }, &err);
    }
    read_image(&(struct image_folder){ root_fd, .is_unpacked = true }, NULL);

    auto_strings struct strings names = { 0 };
    auto_free char *text = file_read_line(outer_fd, "neighbour");
    struct stat info;
    require(folder_list(outer_fd, ".", &names) == 0 && names.count == 2);
    require(string_is(text, "kept") && fstatat(outer_fd, "neighbour", &info, 0) == 0 &&
            info.st_nlink == 1);
}

/* Each line is a blob, in which "@" stands for the digest of the line before. The last one is also
 * the index, and Docker's list. */
FUZZ_TARGET(image_index)
{
    auto_close int fd = scratch_make_empty("layout");
    require(folder_make(fd, "blobs/sha256", 0700) == 0);
    struct digest_hex before = { "" };
    auto_buffer struct buffer blob = { 0 };
    for (int i = 0; i < 16 && input.size; i++) {
        auto_free char *line = input_take_line(&input);
        buffer_consume(&blob, blob.size);
        for (const char *at = line; *at; at++)
            buffer_add(&blob, *at == '@' ? before.text : at, *at == '@' ? strlen(before.text) : 1);
        struct digest digest = digest_of(buffer_text(&blob), blob.size);
        before = digest_to_hex(&digest);
        auto_free char *path = path_join("layout/blobs/sha256", before.text);
        require(file_replace(path, buffer_text(&blob), blob.size, 0600) == 0);
    }
    static const char *const tops[] = { "layout/manifest.json", "layout/index.json" };
    for (size_t i = 0; i < COUNT_OF(tops); i++) {
        require(file_replace(tops[i], buffer_text(&blob), blob.size, 0600) == 0);
        read_image(&(struct image_folder){ fd, .is_unpacked = true }, NULL);
        read_image(&(struct image_folder){ fd, .is_unpacked = true }, "v1");
    }
}
