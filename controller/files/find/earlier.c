#include "controller/files/find/earlier.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    DELETED_LIST_MAX_BYTES = 256 * 1024 * 1024
};

struct layering {
    struct tree *tree;
    struct file_facts *facts;
    const char *folder;
};

/* The path free of links, as far as it exists here. */
static char *earlier_path_of(struct file_facts *facts, const char *path)
{
    const struct fact *here = facts_resolve(facts, path);
    if (here)
        return xstrdup(here->path);
    auto_free char *parent = path_parent(path), *real_parent = earlier_path_of(facts, parent);
    return path_join(real_parent, path_name(path));
}

char *earlier_find(struct file_facts *facts, const struct strings *folders, const char *path)
{
    auto_free char *real = folders->count ? earlier_path_of(facts, path) : NULL;
    for (size_t i = folders->count; i--;) {
        auto_free char *written = xformat("%s%s", folders->items[i], real);
        struct stat info;
        if (lstat(written, &info) == 0 && S_ISREG(info.st_mode))
            return xstrdup(written);
    }
    return NULL;
}

static int read_deleted(const char *folder, struct strings *paths, struct error *err)
{
    auto_free char *list = path_join(folder, DELETED_LIST_NAME);
    auto_buffer struct buffer text = { 0 };
    if (file_load(list, DELETED_LIST_MAX_BYTES, &text, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    const char *path = string_after(buffer_text(&text), DELETED_LIST_HEADER);
    if (!path)
        return error_set(err, 0, "%s is damaged, or from a newer rrun", list);
    for (; path < text.data + text.size; path += strlen(path) + 1)
        if (path_is_clean(path) && path[1])
            strings_add(paths, path);
    return 0;
}

/* Each of the paths from `low` up to `high` ends with a NUL. */
static bool bisect_paths(const char *low, const char *high, const char *path)
{
    while (low < high) {
        const char *before = memrchr(low, 0, (size_t)(high - low) / 2),
                   *middle = before ? before + 1 : low;
        int order = strcmp(middle, path);
        if (!order)
            return true;
        if (order < 0)
            high = middle;
        else
            low = middle + strlen(middle) + 1;
    }
    return false;
}

/* The loop asks this for each test, so only a few pages of the list are read. A damaged list is
 * reported by earlier_add(). */
static bool was_deleted(const char *folder, const char *path)
{
    auto_free char *list = path_join(folder, DELETED_LIST_NAME);
    auto_close int fd = open(list, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    size_t size = fd >= 0 && fstat(fd, &info) == 0 ? (size_t)info.st_size : 0;
    char *text = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    if (text == MAP_FAILED)
        return false;
    const char *first = text[size - 1] ? NULL : string_after(text, DELETED_LIST_HEADER);
    bool is_listed = first && bisect_paths(first, text + size, path);
    munmap(text, size);
    return is_listed;
}

bool earlier_exists(struct file_facts *facts, const char *const *folders, const char *path)
{
    auto_free char *real = earlier_path_of(facts, path);
    bool exists = facts_resolve(facts, path) != NULL;
    for (; folders && *folders; folders++) {
        auto_free char *written = xformat("%s%s", *folders, real);
        struct stat info;
        exists = lstat(written, &info) == 0 || (exists && !was_deleted(*folders, real));
    }
    return exists;
}

static int add_deleted(struct tree *tree, struct file_facts *facts, const char *folder,
                       struct error *err)
{
    auto_strings struct strings paths = { 0 };
    if (read_deleted(folder, &paths, err) < 0)
        return -1;
    array_each(path, &paths) {
        auto_free char *parent = path_parent(*path);
        if (tree_find(tree, parent) || tree_add_path(tree, facts, parent))
            tree_put(tree, *path, NULL);
    }
    return 0;
}

static int add_written(void *context, const char *source, const struct stat *info)
{
    const struct layering *layering = context;
    struct tree *tree = layering->tree;
    const char *path = source + strlen(layering->folder);
    if (string_is(path, "/" DELETED_LIST_NAME) || fence_resets(&tree->workspace->fence, path))
        return FOLDER_SKIP;
    const struct tree_item *known = tree_find(tree, path);
    const struct fact *here = facts_get(layering->facts, path);
    auto_free char *target = S_ISLNK(info->st_mode) ? file_read_link(AT_FDCWD, source) : NULL;
    struct fact written = {
        .path = source, .target = target, .mode = info->st_mode, .stamp = stamp_of(info)
    };
    /* Most folders here only lead to a file, and the caller's own say more. */
    if (S_ISDIR(info->st_mode) && !known && S_ISDIR(here->mode))
        tree_add(tree, here, 0);
    else if (!S_ISDIR(info->st_mode) || !known || known->entry.kind != RRUN__ENTRY__KIND__FOLDER ||
             known->entry.n_groups)
        tree_put(tree, path, &written);
    return FOLDER_ENTER;
}

int earlier_add(struct tree *tree, struct file_facts *facts, const char *folder, struct error *err)
{
    auto_free char *real = realpath(folder, NULL);
    if (!real && errno == ENOENT)
        return 0; /* that test wrote nothing */
    if (real && add_deleted(tree, facts, real, err) < 0)
        return -1;
    if (!real ||
        folder_walk(AT_FDCWD, real, add_written, &(struct layering){ tree, facts, real }) < 0)
        return error_set(err, errno, "cannot read what an earlier test wrote, in %s", folder);
    return 0;
}
