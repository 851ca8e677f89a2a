#include "controller/files/find/listing.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/drivers.h"
#include "controller/files/find/places.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

static bool may_serve(const struct tree *tree, const char *path)
{
    if (!path_is_clean(path) || !tree_serves(tree, path) ||
        fence_withholds(&tree->workspace->fence, path))
        return false;
    const struct fence *fence = &tree->workspace->fence;
    const struct file_layer *layer = tree_layer_of(tree, path);
    /* What --hide names in a layer's own folder is hidden at either path. */
    auto_free char *source = layer && layer->is_in_place ? layer_locate(layer, path) : NULL;
    return layer ? !source || !fence_withholds(fence, source) : !driver_withholds(tree, path);
}

char *listing_locate(const struct tree *tree, const char *path)
{
    if (!may_serve(tree, path))
        return NULL;
    const struct file_layer *layer = tree_layer_of(tree, path);
    if (!layer)
        return xstrdup(path);
    auto_close int fd = layer_open(layer, path, &(struct stat){ 0 });
    return fd >= 0 || errno != ENOENT ? layer_locate(layer, path) : NULL;
}

static Rrun__Entry *missing_child(const char *name, struct arena *arena)
{
    Rrun__Entry *entry = arena_new(arena, Rrun__Entry, 1);
    rrun__entry__init(entry);
    entry->path = bytes_copy(arena, name);
    entry->kind = RRUN__ENTRY__KIND__GONE;
    return entry;
}

void listing_fail(Rrun__Listing *listing, int code, const char *path, struct arena *arena)
{
    if (code == EACCES || code == EPERM)
        listing->denied = true;
    else if (code != ENOENT && code != ENOTDIR && code != ELOOP && code != ENAMETOOLONG)
        listing->fault = bytes_of(arena_format(arena, "cannot read %s: %s", path, strerror(code)));
}

static Rrun__Entry *describe_child(const struct tree *tree, Rrun__Listing *listing, int folder_fd,
                                   const char *name, struct arena *arena)
{
    Rrun__Entry *entry = missing_child(name, arena);
    auto_free char *path = path_join(text_of(listing->folder), name), *target = NULL;
    struct stat info;
    if (library_is_driver(name) && faccessat(folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        driver_warn(tree, path);
    if (strlen(path) >= PATH_MAX && !fence_withholds(&tree->workspace->fence, path) &&
        faccessat(folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        listing->fault = bytes_of(arena_format(
            arena, "cannot serve %.200s...: its path is longer than %d bytes", path, PATH_MAX - 1));
    /* A root in a layer's folder comes with the tree. */
    const struct file_layer *layer = tree_layer_of(tree, text_of(listing->folder));
    if (!may_serve(tree, path) || tree_layer_of(tree, path) != layer ||
        (layer && layer_withholds(layer, path, 0777)))
        return entry;
    if (fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISLNK(info.st_mode) && !(target = file_read_link(folder_fd, name)))) {
        listing_fail(listing, errno, path, arena);
        return entry;
    }
    /* An identity under another name is listed, but cannot be opened. */
    bool is_shown = S_ISREG(info.st_mode)
                        ? !string_ends_with(name, ".pem") ||
                              !fence_is_identity(folder_fd, name, (uint64_t)info.st_size)
                        : S_ISDIR(info.st_mode) || target;
    struct stamp stamp = stamp_of(&info);
    if (is_shown && !(layer && layer_withholds(layer, path, info.st_mode))) {
        entry->layer = layer ? layer->kind : RRUN__LAYER__KIND__WORKSPACE;
        entry_describe(entry, info.st_mode, &stamp);
        auto_free char *seen = target ? layer_link_target(layer, target) : NULL;
        entry->target = bytes_copy(arena, seen);
    }
    return entry;
}

/* Gives -1 with errno, which is E2BIG if there are more than `most`. */
static int read_names(int folder_fd, size_t most, struct strings *names)
{
    auto_close int fd = folder_open(folder_fd, ".");
    if (fd < 0)
        return -1;
    /* A small buffer, since the time of a call grows with it in a huge folder. */
    _Alignas(struct dirent64) char chunk[4096];
    for (ssize_t size; (size = getdents64(fd, chunk, sizeof chunk));) {
        if (size < 0)
            return -1;
        for (char *at = chunk; at < chunk + size; at += ((struct dirent64 *)at)->d_reclen)
            if (path_is_name(at + offsetof(struct dirent64, d_name)))
                strings_add(names, at + offsetof(struct dirent64, d_name));
        if (names->count > most) {
            errno = E2BIG;
            return -1;
        }
    }
    strings_sort(names);
    return 0;
}

static int add_children(const struct tree *tree, Rrun__Listing *listing, int folder_fd, size_t most,
                        struct arena *arena)
{
    if (most > LISTING_QUICK_CHILDREN)
        loop_expect_off("listing a folder of any size");
    auto_strings struct strings names = { 0 };
    if (read_names(folder_fd, most, &names) < 0)
        return -1;
    listing->children = arena_new(arena, Rrun__Entry *, names.count);
    listing->n_children = 0;
    array_each(name, &names) {
        Rrun__Entry *child = describe_child(tree, listing, folder_fd, *name, arena);
        if (child->kind != RRUN__ENTRY__KIND__GONE)
            listing->children[listing->n_children++] = child;
    }
    listing->complete = true;
    return 0;
}

/* Gives the folder's descriptor, or -1 if the listing is to stay empty. */
static int begin_listing(const struct tree *tree, const char *folder, Rrun__Listing **ret,
                         struct arena *arena)
{
    Rrun__Listing *listing = *ret = arena_new(arena, Rrun__Listing, 1);
    rrun__listing__init(listing);
    listing->folder = bytes_copy(arena, folder);
    auto_free char *source = listing_locate(tree, folder);
    if (!source)
        return -1;
    int fd = file_open_without_links(source, O_PATH | O_DIRECTORY);
    if (fd < 0)
        listing_fail(listing, errno, folder, arena);
    return fd;
}

Rrun__Listing *listing_of_folder(const struct tree *tree, const char *folder, size_t most,
                                 struct arena *arena)
{
    Rrun__Listing *listing;
    auto_close int fd = begin_listing(tree, folder, &listing, arena);
    if (fd >= 0 && add_children(tree, listing, fd, most, arena) < 0)
        listing_fail(listing, errno, folder, arena);
    listing->complete = true;
    return listing;
}

Rrun__Listing *listing_of_guess(const struct tree *tree, const char *folder, size_t most,
                                struct arena *arena)
{
    Rrun__Listing *listing;
    auto_close int fd = begin_listing(tree, folder, &listing, arena);
    auto_strings struct strings names = { 0 };
    if (fd < 0 || read_names(fd, most, &names) < 0)
        return NULL;
    array_each(name, &names)
        if (library_is_driver(*name))
            return NULL;
    bool is_whole = add_children(tree, listing, fd, most, arena) == 0;
    return is_whole && !listing->denied && !listing->fault.len ? listing : NULL;
}

Rrun__Listing *listing_of_name(const struct tree *tree, const char *path, size_t few,
                               struct arena *arena)
{
    auto_free char *folder = path_is_name(path_name(path)) ? path_parent(path) : xstrdup("");
    Rrun__Listing *listing;
    auto_close int fd = begin_listing(tree, folder, &listing, arena);
    if (fd >= 0 && few && add_children(tree, listing, fd, few, arena) == 0 && !listing->denied &&
        !listing->fault.len)
        return listing;
    /* A neighbour that cannot be described, such as a dead mount, must not fail this name. */
    if (fd >= 0)
        *listing = (Rrun__Listing){ .base = listing->base, .folder = listing->folder };
    listing->children = arena_new(arena, Rrun__Entry *, 1);
    listing->children[listing->n_children++] =
        fd < 0 ? missing_child(path_name(path), arena)
               : describe_child(tree, listing, fd, path_name(path), arena);
    return listing;
}
