#include "controller/inputs/listing.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/inputs/places.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

/* Telling of this many neighbours costs less than one more round trip on any real link. */
enum {
    NEIGHBOURS_MAX = 128
};

bool listing_may_serve(const struct manifest *manifest, const char *path)
{
    return path_is_clean(path) && manifest_has_root_of(manifest, path) &&
           !fence_hides(&manifest->workspace->fence, path) && !library_is_driver(path_name(path));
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

static Rrun__Entry *describe_child(const struct manifest *manifest, Rrun__Listing *listing,
                                   int folder_fd, const char *name, struct arena *arena)
{
    Rrun__Entry *entry = missing_child(name, arena);
    auto_free char *path = path_join(text_of(listing->folder), name), *target = NULL;
    struct stat info;
    if (!listing_may_serve(manifest, path))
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
    if (is_shown) {
        entry_describe(entry, info.st_mode, &stamp);
        entry->target = bytes_copy(arena, target);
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

static void add_children(const struct manifest *manifest, Rrun__Listing *listing, int folder_fd,
                         const struct strings *names, struct arena *arena)
{
    listing->children = arena_new(arena, Rrun__Entry *, names->count);
    listing->n_children = 0;
    array_each(name, names) {
        Rrun__Entry *child = describe_child(manifest, listing, folder_fd, *name, arena);
        if (child->kind != RRUN__ENTRY__KIND__GONE)
            listing->children[listing->n_children++] = child;
    }
}

Rrun__Listing *listing_make(const struct manifest *manifest, const char *path,
                            Rrun__Lookup__Want want, struct arena *arena)
{
    bool wants_all = want == RRUN__LOOKUP__WANT__CHILDREN;
    auto_free char *folder = wants_all ? xstrdup(path) : path_parent(path);
    Rrun__Listing *listing = arena_new(arena, Rrun__Listing, 1);
    rrun__listing__init(listing);
    listing->folder = bytes_copy(arena, folder);
    listing->children = arena_new(arena, Rrun__Entry *, 1);
    listing->children[0] = missing_child(path_name(path), arena);
    listing->n_children = !wants_all;
    listing->complete = wants_all;
    if (!path_is_clean(path) || !listing_may_serve(manifest, folder))
        return listing;

    auto_close int folder_fd = fence_open(folder, O_PATH | O_DIRECTORY);
    auto_strings struct strings names = { 0 };
    if (folder_fd >= 0 && want != RRUN__LOOKUP__WANT__DIGEST &&
        read_names(folder_fd, wants_all ? SIZE_MAX : NEIGHBOURS_MAX, &names) == 0) {
        add_children(manifest, listing, folder_fd, &names, arena);
        listing->complete = true;
    } else if (folder_fd < 0 || wants_all) {
        listing_fail(listing, errno, folder, arena);
    } else {
        listing->children[0] = describe_child(manifest, listing, folder_fd, path_name(path), arena);
    }
    return listing;
}
