#include "sandbox/paths/walk.h"

#include "base/files.h"
#include "base/path.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SHARED_MEMORY "/dev/shm"
#define DELETED " (deleted)"

enum {
    LINKS_MAX = 40, /* as in the kernel */
    KNOWN_MAX = 65536
};

/* What the runner has at a path. Its system folders do not change while a test runs. */
struct runners_entry {
    mode_t mode;
    char *target; /* of a link, once it is read */
    UT_hash_handle hh;
    char path[];
};

struct walker {
    struct lower *lower;
    const struct sandbox_spec *spec;
    int upper_fd;
    struct strings runners; /* folders and files that are the runner's, but for `ours` */
    struct strings ours;
    struct strings absent;  /* the nodes of devices that the test does not hold */
    struct strings aliases; /* pairs */
    struct runners_entry *known;
};

struct walk {
    struct walker *walker;
    const struct walk_order *order;
    struct place *place;
    char *rest;                  /* what is left of the path, */
    const char *at;              /* from here on */
    char *real;                  /* the runner's path for the place, if that is another */
    struct runners_entry *known; /* of the place, or NULL */
    unsigned links;
    bool starts_in_upper;
    bool is_below_change; /* a folder on the way may not be as it was given */
    bool may_be_in_upper; /* the next name may */
    bool has_left_upper, has_left_runner;
};

static struct runners_entry *remember(struct walker *walker, const char *path, mode_t mode)
{
    struct runners_entry *entry = xalloc(sizeof *entry + strlen(path) + 1);
    entry->mode = mode;
    strcpy(entry->path, path);
    HASH_ADD_STR(walker->known, path, entry);
    return entry;
}

static void add_runners(struct walker *walker, const char *path, bool is_folder)
{
    auto_free char *parent = path_parent(path);
    strings_add(&walker->runners, path);
    lower_add_frame(walker->lower, is_folder ? path : parent, 0755);
}

/* As in the full sandbox, a link such as /bin to usr/bin stays a link, and one that leads elsewhere
 * becomes its folder. The kernel still tells of the latter by its real path. */
static void add_system_path(struct walker *walker, const char *path)
{
    struct stat info;
    if (lstat(path, &info) < 0)
        return;
    auto_free char *real = S_ISLNK(info.st_mode) ? realpath(path, NULL) : NULL;
    if (real && stat(real, &info) == 0 && !path_below(real, "/usr")) {
        add_runners(walker, real, S_ISDIR(info.st_mode));
        if (S_ISDIR(info.st_mode))
            remember(walker, path, S_IFDIR);
    }
    add_runners(walker, path, S_ISDIR(info.st_mode));
}

struct walker *walker_new(struct lower *lower, int upper_fd, const struct sandbox_config *config,
                          const struct sandbox_spec *spec)
{
    struct walker *walker = xalloc(sizeof *walker);
    *walker = (struct walker){ lower, spec, upper_fd };
    lower_add_frame(lower, "/tmp", 01777);
    lower_add_frame(lower, "/var/tmp", 01777);
    lower_add_frame(lower, SANDBOX_HOME, 0700);
    add_runners(walker, "/proc", true);
    add_runners(walker, "/dev", true);
    if (spec->has_image)
        strings_split(&walker->runners, "/sys " SANDBOX_RUNNER, " ");
    for (size_t i = 0; i < config->system_paths.count && !spec->has_image; i++)
        add_system_path(walker, config->system_paths.items[i]);
    strings_add_all(&walker->ours, &spec->grafts);
    if (spec->level == SANDBOX_FULL)
        return walker;
    for (size_t i = 0; i < spec->beneath.count; i += 2) {
        auto_free char *parent = path_parent(spec->beneath.items[i]);
        if (!strings_contain(&spec->beneath, parent))
            lower_add_frame(lower, parent, 0755);
    }
    if (spec->level != SANDBOX_LANDLOCK)
        return walker;
    lower_add_frame(lower, SHARED_MEMORY, 01777);
    strings_add(&walker->ours, SHARED_MEMORY);
    array_each(node, &config->device_nodes) {
        auto_free char *real = strings_contain(&spec->nodes, *node) ? NULL : realpath(*node, NULL);
        if (real)
            strings_add(&walker->absent, real);
    }
    return walker;
}

void walker_add_alias(struct walker *walker, const char *real, const char *seen)
{
    strings_add(&walker->aliases, real);
    strings_add(&walker->aliases, seen[1] ? seen : "");
}

char *walker_unalias(const struct walker *walker, const char *real)
{
    for (size_t i = 0; i < walker->aliases.count; i += 2) {
        const char *rest = string_after(real, walker->aliases.items[i]),
                   *seen = walker->aliases.items[i + 1];
        if (rest && (!*rest || *rest == '/'))
            return xformat("%s%s", *seen || *rest ? seen : "/", rest);
    }
    return NULL;
}

static bool is_runners(const struct walker *walker, const char *path)
{
    return path_below_any(path, strings_list(&walker->runners)) &&
           !path_below_any(path, strings_list(&walker->ours));
}

/* Without Landlock or mounts, a test may be able to change the runner's files. */
static bool stays_as_it_is(const struct walker *walker, const char *path, mode_t mode)
{
    return !path_below(path, "/proc") && path_below_any(path, strings_list(&walker->runners)) &&
           (S_ISDIR(mode) ||
            (walker->spec->level != SANDBOX_NO_NAMESPACES && !path_below(path, "/dev") &&
             !path_below(path, "/sys") && HASH_COUNT(walker->known) < KNOWN_MAX));
}

static int look_on_runner(struct walk *walk, const char *path)
{
    struct walker *walker = walk->walker;
    struct place *place = walk->place;
    struct stat info = { 0 };
    place->where = IN_RUNNER;
    HASH_FIND_STR(walker->known, path, walk->known);
    if (walk->known) {
        place->mode = walk->known->mode;
        return 0;
    }
    if ((place->is_unsupplied = strings_contain(&walker->absent, path)))
        return ENOENT;
    if (lstat(path, &info) < 0 && errno != ENOENT)
        return errno;
    place->mode = info.st_mode;
    if (stays_as_it_is(walker, path, info.st_mode))
        walk->known = remember(walker, path, info.st_mode);
    return 0;
}

/* The runner's driver shows through a root wherever the caller has nothing. */
static char *find_beneath(const struct walker *walker, const char *path)
{
    const struct strings *pairs = &walker->spec->beneath;
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        const char *rest = path_below(path, pairs->items[i]);
        if (rest && !lower_recall(walker->lower, pairs->items[i]))
            return path_join(pairs->items[i + 1], rest);
    }
    return NULL;
}

/* The level without Landlock hides nothing of the runner's, but never shows it in the place of what
 * the caller has, or of a file that the test makes beside the caller's. */
static bool shows_runners(const struct walk *walk, bool is_last, bool parent_is_runners)
{
    const struct sandbox_spec *spec = walk->walker->spec;
    const char *path = walk->place->path;
    struct stat info;
    if (spec->level != SANDBOX_NO_NAMESPACES || walk->starts_in_upper ||
        path_below_any(path, strings_list(&spec->roots)) ||
        path_below_any(path, strings_list(&spec->grafts)))
        return false;
    return parent_is_runners || (!(is_last && walk->order->changes) && lstat(path, &info) == 0);
}

/* With mounts, a device node in the upper folder is the overlay's mark for a deleted name. */
static int look_in_upper(struct walk *walk, const struct lower_entry *entry, bool *ret_is_deleted)
{
    struct place *place = walk->place;
    struct stat info;
    bool is_there = walk->may_be_in_upper && fstatat(walk->walker->upper_fd, place->path + 1, &info,
                                                     AT_SYMLINK_NOFOLLOW) == 0;
    if (walk->may_be_in_upper && !is_there && errno != ENOENT)
        return errno;
    walk->may_be_in_upper = is_there;
    *ret_is_deleted = is_there ? S_ISCHR(info.st_mode) : entry && entry->is_placed;
    if (is_there && !*ret_is_deleted && !sandbox_is_stub(&info))
        place->mode = info.st_mode;
    return 0;
}

/* A lower name that no call has set out to change needs no look at the upper folder. */
static int look_in_view(struct walk *walk, bool is_last, bool *ret_is_deleted)
{
    struct place *place = walk->place;
    struct lower *lower = walk->walker->lower;
    struct lower_entry *entry = lower_recall(lower, place->path);
    bool is_as_given = entry && !entry->may_have_changed && !walk->is_below_change;
    int error = is_as_given ? 0 : look_in_upper(walk, entry, ret_is_deleted);
    place->where = IN_UPPER;
    if (is_as_given)
        walk->may_be_in_upper = entry->is_placed || walk->walker->spec->level == SANDBOX_FULL;
    walk->is_below_change |= entry && entry->may_have_changed;
    if (!error && !place->mode && !*ret_is_deleted) {
        error =
            lower_find(lower, place->path, is_last ? walk->order->want : SANDBOX_WANT_NAME, &entry);
        place->is_unsupplied = error;
        place->mode = error ? 0 : entry->mode;
        place->entry = place->mode ? entry : NULL;
        if (place->mode && !(S_ISDIR(place->mode) && entry->is_placed))
            place->where = IN_LOWER;
    }
    return error;
}

/* Fills the place in from its path. */
static int look(struct walk *walk, bool is_last)
{
    struct place *place = walk->place;
    bool parent_is_runners = place->where == IN_RUNNER, is_deleted = false;
    place->mode = 0;
    place->entry = NULL;
    walk->known = NULL;
    free(walk->real);
    walk->real = NULL;
    if (!place->path[1]) {
        place->where = IN_UPPER;
        place->mode = S_IFDIR | 0755;
        walk->may_be_in_upper = true;
        return 0;
    }
    if (is_runners(walk->walker, place->path)) {
        walk->may_be_in_upper = walk->has_left_upper = true;
        return look_on_runner(walk, place->path);
    }
    int error = look_in_view(walk, is_last, &is_deleted);
    if (error || place->mode || is_deleted)
        return error;
    if (!(walk->real = find_beneath(walk->walker, place->path)) &&
        !shows_runners(walk, is_last, parent_is_runners))
        return 0;
    if (walk->real && is_last && walk->order->changes)
        return EROFS;
    walk->has_left_upper = true;
    walk->has_left_runner |= walk->real != NULL;
    return look_on_runner(walk, walk->real ? walk->real : place->path);
}

/* The walk goes on with `path`, and then with what was left. */
static int continue_with(struct walk *walk, const char *path)
{
    auto_free char *seen = path[0] == '/' ? walker_unalias(walk->walker, path) : NULL;
    auto_free char *old = walk->rest;
    walk->at = walk->rest = xformat("%s%s", seen ? seen : path, walk->at);
    walk->has_left_runner |= seen != NULL;
    if (path[0] != '/')
        return 0;
    strcpy(walk->place->path, "/");
    return look(walk, false);
}

static int go_up(struct walk *walk)
{
    char *path = walk->place->path, *slash = strrchr(path, '/');
    slash[slash == path] = 0;
    walk->may_be_in_upper = true;
    return look(walk, false);
}

static char *read_link(const struct walk *walk)
{
    const struct place *place = walk->place;
    if (place->where == IN_LOWER)
        return xstrdup(place->entry->target);
    if (place->where == IN_UPPER)
        return file_read_link(walk->walker->upper_fd, path_from_root(place->path));
    if (string_is(place->path, "/proc/self") || string_is(place->path, "/proc/thread-self"))
        return xformat("%d", walk->order->tid);
    if (!walk->known)
        return file_read_link(AT_FDCWD, walk->real ? walk->real : place->path);
    if (!walk->known->target)
        walk->known->target = file_read_link(AT_FDCWD, walk->known->path);
    return walk->known->target ? xstrdup(walk->known->target) : NULL;
}

static bool leads_to_deleted(const char *link, const char *target)
{
    struct stat info;
    return string_ends_with(target, DELETED) && (stat(link, &info) < 0 || !info.st_nlink);
}

/* The kernel goes from such a link straight to the open file, whatever its text says. That serves,
 * unless the test's own files may have to be fetched, listed or copied. */
static bool is_left_to_kernel(const struct walk *walk, const char *target, bool is_last)
{
    const char *link = walk->place->path, *rest = path_below(link, "/proc");
    struct stat info;
    if (walk->place->where != IN_RUNNER || !rest || !isdigit((unsigned char)*rest))
        return false;
    if (!target || target[0] != '/' || leads_to_deleted(link, target))
        return true;
    auto_free char *seen = walker_unalias(walk->walker, target);
    if (!seen && target[1] && walk->walker->spec->level != SANDBOX_FULL)
        return true;
    return is_last && !walk->order->changes && stat(link, &info) == 0 && !S_ISDIR(info.st_mode);
}

static int append(struct place *place, const char *separator, const char *text, size_t size)
{
    size_t used = strlen(place->path);
    if (used + strlen(separator) + size >= sizeof place->path)
        return EOVERFLOW;
    *(char *)mempcpy(stpcpy(place->path + used, separator), text, size) = 0;
    return 0;
}

static int follow(struct walk *walk, bool is_last)
{
    struct place *place = walk->place;
    auto_free char *target = read_link(walk);
    if (is_left_to_kernel(walk, target, is_last)) {
        place->is_through_proc = true;
        return append(place, "", walk->at, strlen(walk->at));
    }
    if (!target || !*target)
        return ENOENT;
    if (++walk->links > LINKS_MAX)
        return ELOOP;
    walk->has_left_upper = true;
    walk->has_left_runner |= place->where != IN_RUNNER;
    int error = go_up(walk);
    return error ? error : continue_with(walk, target);
}

static int step(struct walk *walk)
{
    struct place *place = walk->place;
    const char *name = walk->at;
    size_t size = strcspn(name, "/");
    walk->at += size;
    bool is_last = !walk->at[strspn(walk->at, "/")];
    if (!S_ISDIR(place->mode))
        return place->mode ? ENOTDIR : ENOENT;
    if (size > NAME_MAX)
        return ENAMETOOLONG;
    place->suffix = *walk->at ? "/" : "";
    if (name[0] == '.' && (size == 1 || (size == 2 && name[1] == '.'))) {
        place->suffix = "/.";
        if (size == 1)
            return 0;
        walk->has_left_upper |= place->where != IN_UPPER || !place->path[1];
        walk->has_left_runner |= place->where != IN_RUNNER;
        return go_up(walk);
    }
    int error = append(place, place->path[1] ? "/" : "", name, size);
    error = error ? error : look(walk, is_last);
    bool follows = !is_last || walk->order->last == LAST_FOLLOWED ||
                   (walk->order->last == LAST_KEPT && *walk->at);
    return error || !S_ISLNK(place->mode) || !follows ? error : follow(walk, is_last);
}

static int start_in_folder(struct walk *walk)
{
    const struct walk_order *order = walk->order;
    struct place *place = walk->place;
    auto_free char *link = order->dir_fd == AT_FDCWD
                               ? xformat("/proc/%d/cwd", order->tid)
                               : xformat("/proc/%d/fd/%d", order->tid, order->dir_fd);
    auto_free char *real = file_read_link(AT_FDCWD, link);
    if (!real && errno == ENAMETOOLONG)
        return EOVERFLOW;
    if (!real || real[0] != '/')
        return EBADF;
    /* The one way out of a deleted folder leads to its old parent. */
    bool is_deleted = leads_to_deleted(link, real);
    if (is_deleted && !string_after(order->path, "../"))
        return EBADF;
    auto_free char *seen = walker_unalias(walk->walker, real);
    walk->starts_in_upper = walk->has_left_runner = seen;
    walk->has_left_upper = !seen;
    walk->may_be_in_upper = true;
    place->where = seen ? IN_UPPER : IN_RUNNER;
    snprintf(place->path, sizeof place->path, "%s", seen ? seen : real);
    place->mode = S_IFDIR;
    return is_deleted ? 0 : look(walk, false);
}

static int walk_all(struct walk *walk)
{
    const struct walk_order *order = walk->order;
    struct place *place = walk->place;
    walk->has_left_upper = true;
    int error = order->path[0] == '/' ? 0 : start_in_folder(walk);
    error = error ? error : continue_with(walk, order->path);
    while (!error && !place->is_through_proc && *(walk->at += strspn(walk->at, "/")))
        error = step(walk);
    struct lower_entry *entry =
        !error && order->changes ? lower_recall(walk->walker->lower, place->path) : NULL;
    if (entry)
        entry->may_have_changed = true;
    place->is_direct = place->where == IN_RUNNER ? !walk->has_left_runner : !walk->has_left_upper;
    if (!error && walk->real)
        snprintf(place->path, sizeof place->path, "%s", walk->real);
    if (place->is_through_proc)
        place->suffix = "";
    bool needs_folder = *place->suffix && order->last != LAST_NAMED;
    return !error && needs_folder && place->mode && !S_ISDIR(place->mode) ? ENOTDIR : error;
}

int walk(struct walker *walker, const struct walk_order *order, struct place *ret)
{
    memset(ret, 0, offsetof(struct place, path) + 1);
    ret->suffix = "";
    struct walk walk = { walker, order, ret, .at = "" };
    int error = *order->path ? walk_all(&walk) : ENOENT;
    free(walk.rest);
    free(walk.real);
    return error;
}
