#include "controller/files/find/fence.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/counters.h"
#include "controller/files/find/places.h"
#include "proto/identity.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <unistd.h>

enum {
    IDENTITY_LEAST_BYTES = 256,
    IDENTITY_MOST_BYTES = 16384,
    STARS_MAX = 8 /* each doubles the spellings of a glob */
};

static bool holds_any(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        auto_free char *path = path_join(folder, *names);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

/* A test may point HOME at a scratch folder in its project, which must stay a root all the same. */
static bool is_scratch_home(const char *home, const char *cwd)
{
    if (holds_any(home, (const char *[]){ ".ssh", ".profile", ".bashrc", ".zshrc", NULL }))
        return false;
    auto_free char *folder = path_parent(home);
    for (; *folder && !place_is_wide(folder, NULL); *strrchr(folder, '/') = 0)
        if (string_is(folder, cwd) ||
            holds_any(folder, (const char *[]){ "rrun.conf", ".git", "CMakeCache.txt", NULL }))
            return true;
    return false;
}

static char *find_home(const char *cwd)
{
    const char *named = getenv("HOME");
    char *home = named && named[0] == '/' ? realpath(named, NULL) : NULL;
    if (home && !is_scratch_home(home, cwd))
        return home;
    free(home);
    const struct passwd *user = getpwuid(geteuid());
    return user ? realpath(user->pw_dir, NULL) : NULL;
}

/* The .git of a worktree or a submodule is a file that names a folder in the real one. */
static void add_repository(struct fence *fence, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    if (!real || !string_is(path_name(path), ".git") || strings_contain(&fence->repositories, real))
        return;
    strings_add(&fence->repositories, real);
    auto_free char *line = file_read_line(AT_FDCWD, real), *parent = path_parent(real);
    const char *named = line ? string_after(line, "gitdir: ") : NULL;
    auto_free char *folder = path_join(parent, named ? named : "");
    char *inner = strstr(folder, "/.git/");
    if (inner) {
        inner[strlen("/.git")] = 0;
        add_repository(fence, folder);
    }
}

static void add_path(struct fence *fence, const char *path)
{
    auto_free char *real = path ? realpath(path, NULL) : NULL;
    /* With `--home .`, rrun's own folder is the workspace too. */
    if (path && !path_below(fence->cwd, real ? real : path))
        strings_add_new(&fence->paths, real ? real : path);
}

static void add_literal(struct buffer *glob, const char *text)
{
    for (; *text; text++)
        buffer_format(glob, "%s%c", strchr("*?[\\", *text) ? "\\" : "", *text);
}

/* Paths are judged free of links, so those at the start of a glob are followed now. */
static void add_anchored(struct buffer *glob, const char *base, const char *pattern)
{
    size_t plain = strcspn(pattern, "*?[\\");
    for (;; plain--) {
        while (plain && pattern[plain] != '/')
            plain--;
        auto_free char *folder = xformat("%s/%.*s", base, (int)plain, pattern);
        auto_free char *real = realpath(folder, NULL);
        if (!real && plain)
            continue;
        add_literal(glob, !real ? base : real[1] ? real : "");
        buffer_format(glob, "%s%s", pattern[plain] == '/' ? "" : "/", pattern + plain);
        return;
    }
}

static void add_relative(struct buffer *glob, const char *cwd, const char *pattern)
{
    auto_free char *parent = path_parent(cwd);
    const char *rest;
    if ((rest = string_after(pattern, "../")))
        add_relative(glob, parent, rest);
    else if ((rest = string_after(pattern, "./")))
        add_relative(glob, cwd, rest);
    else
        add_anchored(glob, cwd, pattern);
}

/* A "**" between slashes may also stand for no folder at all, which fnmatch() does not know. So the
 * glob is added with and without each of the next `most` of them. */
static void add_spellings(struct strings *globs, const char *glob, size_t from, unsigned most)
{
    const char *stars = most ? strstr(glob + from, "/**/") : NULL;
    if (!stars) {
        strings_add(globs, glob);
        return;
    }
    size_t at = (size_t)(stars - glob);
    auto_free char *without = xformat("%.*s%s", (int)at, glob, stars + 3);
    add_spellings(globs, glob, at + 3, most - 1);
    add_spellings(globs, without, at, most - 1);
}

static int add_glob(const struct fence *fence, struct strings *globs, const char *option,
                    const char *typed, struct error *err)
{
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, typed, "/");
    if (!parts.count || string_is(path_name(typed), ".") || string_is(path_name(typed), ".."))
        return error_set(err, 0, "%s '%s' names no file\ngive a name or a glob, such as '*.dat'",
                         option, typed);
    auto_free char *pattern = strings_join(&parts, "/");
    auto_buffer struct buffer glob = { 0 };
    const char *rest;
    if (typed[0] == '/')
        add_anchored(&glob, "", pattern);
    else if ((rest = string_after(pattern, "~/")) && fence->home)
        add_anchored(&glob, fence->home, rest);
    else if (string_after(pattern, "./") || string_after(pattern, "../"))
        add_relative(&glob, fence->cwd, pattern);
    else
        buffer_add_text(&glob, (rest = string_after(pattern, "**/")) ? rest : pattern);
    add_spellings(globs, glob.data, 0, STARS_MAX);
    return 0;
}

int fence_init(struct fence *fence, const struct file_settings *settings, struct error *err)
{
    *fence = (struct fence){ .cwd = settings->cwd, .home = find_home(settings->cwd) };
    for (size_t i = 0; i < COUNT_OF(settings->private_paths); i++)
        add_path(fence, settings->private_paths[i]);
    add_path(fence, settings->cache_dir);
    array_each(root, &settings->roots)
        add_repository(fence, *root);
    array_each(typed, &settings->hide)
        if (add_glob(fence, &fence->globs, "--hide", *typed, err) < 0)
            return -1;
    array_each(typed, &settings->collect)
        if (add_glob(fence, &fence->collected, "--collect", *typed, err) < 0)
            return -1;
    fence->writes_back = settings->writes_back;
    fence->shows_counters = settings->shows_counters;
    return 0;
}

void fence_clear(struct fence *fence)
{
    free(fence->home);
    strings_clear(&fence->globs);
    strings_clear(&fence->collected);
    strings_clear(&fence->paths);
    strings_clear(&fence->repositories);
}

static bool glob_matches(const char *glob, const char *path)
{
    if (glob[0] == '/')
        return fnmatch(glob, path, 0) == 0;
    if (!strchr(glob, '/'))
        return fnmatch(glob, path_name(path), 0) == 0;
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/'))
        if (fnmatch(glob, slash + 1, 0) == 0)
            return true;
    return false;
}

static bool hides(const struct fence *fence, const char *path, const struct strings *allowed)
{
    static const char *const names[] = { ".git", ".ssh", ".env", NULL };
    if (place_is_kernels(path) || path_below_any(path, strings_list(&fence->paths)))
        return true;
    auto_free char *part = xstrdup(path);
    /* Folders that hold the working folder are not judged, or `--hide build` could hide it all. */
    for (char *slash; *part && !path_below(fence->cwd, part) && (slash = strrchr(part, '/'));
         *slash = 0) {
        /* Some file systems take ".GIT" for ".git". */
        for (const char *const *name = names; *name; name++)
            if (strcasecmp(slash + 1, *name) == 0 && !strings_contain(allowed, part))
                return true;
        /* Another call's write-back is on its way there. */
        if (string_after(slash + 1, ".rrun-tmp-"))
            return true;
        array_each(glob, &fence->globs)
            if (glob_matches(*glob, part))
                return true;
    }
    return false;
}

bool fence_hides(const struct fence *fence, const char *path)
{
    return hides(fence, path, &(struct strings){ 0 });
}

bool fence_collects(const struct fence *fence, const char *path)
{
    auto_free char *part = xstrdup(path);
    /* As for --hide, only a whole path can name a folder that holds the working folder. */
    for (char *slash; *part && (slash = strrchr(part, '/')); *slash = 0)
        array_each(glob, &fence->collected)
            if ((**glob == '/' || !path_below(fence->cwd, part)) && glob_matches(*glob, part))
                return true;
    return false;
}

bool fence_resets(const struct fence *fence, const char *path)
{
    return !fence->shows_counters && counters_is_file(path) &&
           (fence->writes_back || fence_collects(fence, path));
}

bool fence_withholds(const struct fence *fence, const char *path)
{
    if (fence_resets(fence, path))
        return true;
    /* A repository's settings often hold a token, as after a CI system's checkout. */
    array_each(repository, &fence->repositories) {
        const char *rest = path_below(path, *repository);
        if (rest && strncasecmp(path_name(path), "config", strlen("config")) == 0 &&
            !string_after(rest, "refs/"))
            return true;
    }
    return hides(fence, path, &fence->repositories);
}

static bool starts_as_identity(int fd)
{
    char start[sizeof IDENTITY_FORMAT_LINE + 2];
    ssize_t got = pread(fd, start, sizeof start, 0);
    return got > 0 &&
           memmem(start, (size_t)got, IDENTITY_FORMAT_LINE, strlen(IDENTITY_FORMAT_LINE));
}

static bool has_size_of_identity(uint64_t size)
{
    return size >= IDENTITY_LEAST_BYTES && size <= IDENTITY_MOST_BYTES;
}

bool fence_is_identity(int dir_fd, const char *path, uint64_t size)
{
    if (!has_size_of_identity(size))
        return false;
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return fd >= 0 && starts_as_identity(fd);
}

int fence_open_file(const char *path, struct stat *ret)
{
    auto_free char *parent = path_parent(path);
    auto_close int parent_fd = file_open_without_links(parent, O_PATH | O_DIRECTORY), fd = -1;
    /* Looked at first, since merely opening a device or a FIFO has effects. */
    if (parent_fd < 0 || fstatat(parent_fd, path_name(path), ret, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISREG(ret->st_mode) &&
        ((fd = file_open_beneath(parent_fd, path_name(path), O_RDONLY | O_NONBLOCK, 0)) < 0 ||
         fstat(fd, ret) < 0))
        return -1;
    if (S_ISREG(ret->st_mode) &&
        !(has_size_of_identity((uint64_t)ret->st_size) && starts_as_identity(fd)))
        return fd_take(&fd);
    errno = ENOENT;
    return -1;
}
