#include "agent/config/state.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STATE_FORMAT "1"
enum {
    ROOM_NEEDED_BYTES = 64 * 1024 * 1024
};

static const char *const temporary[] = { "/var/tmp", "/tmp" };

static int check_format(const char *path, struct error *err)
{
    auto_free char *file = path_join(path, "format"), *format = file_read_line(AT_FDCWD, file);
    if (format && *format && !string_is(format, STATE_FORMAT))
        return error_set(err, 0,
                         "%s is of format %s, from a newer rrun-agent\nupgrade, or name another "
                         "folder with --state",
                         path, format);
    if ((!format || !*format) &&
        file_replace(file, STATE_FORMAT "\n", sizeof STATE_FORMAT, 0600) < 0)
        return error_set(err, errno, "cannot write to the state folder %s", path);
    return 0;
}

static int make_work_folder(struct state *state, struct error *err)
{
    auto_free char *parent = path_join(state->path, "work");
    struct digest_hex name = random_hex(8);
    state->work_path = path_join(parent, name.text);
    if ((state->work_fd = folder_make_locked(parent, name.text, 0755)) < 0 ||
        mkdirat(state->work_fd, "trees", 0755) < 0 || mkdirat(state->work_fd, "scratch", 0755) < 0)
        return error_set(err, errno, "cannot make %s", state->work_path);
    return 0;
}

static int open_at(const char *path, struct state *state, struct error *err)
{
    *state = (struct state){ .work_fd = -1 };
    if (folder_make(AT_FDCWD, path, 0700) < 0 || !(state->path = realpath(path, NULL)))
        return error_set(err, errno, "cannot make the state folder %s", path);
    if (check_format(state->path, err) == 0 && make_work_folder(state, err) == 0)
        return 0;
    state_close(state);
    return -1;
}

static bool has_room(const char *path)
{
    struct statvfs space;
    return folder_make(AT_FDCWD, path, 0700) == 0 && statvfs(path, &space) == 0 &&
           space.f_bavail * space.f_frsize >= ROOM_NEEDED_BYTES;
}

/* Whoever made the folder, and any of its parents, may have taken it for a cache. */
void state_sync(const struct state *state)
{
    auto_free char *path = xstrdup(state->path);
    for (char *slash; (slash = strrchr(path, '/')); *slash = 0)
        (void)file_sync_name(path);
}

int state_open(const char *path, struct state *ret, struct error *err)
{
    if (path)
        return open_at(path, ret, err);
    auto_free char *usual = folder_xdg("XDG_CACHE_HOME", ".cache", "rrun/agent");
    if (usual && has_room(usual) && open_at(usual, ret, err) == 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(temporary); i++) {
        auto_free char *own = folder_private(temporary[i], "rrun"),
                       *folder = own ? path_join(own, "agent") : NULL;
        if (folder && has_room(folder))
            return open_at(folder, ret, err);
    }
    return error_set(err, 0,
                     "there is no room for a cache in the home folder, /var/tmp or /tmp\nfree "
                     "some, or name a folder with --state");
}

static void remove_scratch(struct state *state)
{
    if (!state->scratch_path)
        return;
    (void)folder_remove(AT_FDCWD, state->scratch_path);
    fd_close(&state->scratch_fd);
    free(state->scratch_path);
    state->scratch_path = NULL;
}

char *state_move_scratch(struct state *state)
{
    remove_scratch(state);
    while (!state->scratch_path && state->places_tried < COUNT_OF(temporary)) {
        struct digest_hex name = random_hex(8);
        auto_free char *own = folder_private(temporary[state->places_tried++], "rrun"),
                       *parent = own ? path_join(own, "scratch") : NULL;
        /* An overlay does mount without user attributes, but then cannot replace a folder. */
        if (parent && has_room(parent) && setxattr(parent, "user.probe", "", 0, 0) == 0 &&
            (state->scratch_fd = folder_make_locked(parent, name.text, 0755)) >= 0)
            state->scratch_path = path_join(parent, name.text);
    }
    return state->scratch_path;
}

static bool is_removed(int folder_fd)
{
    struct stat info;
    return fstat(folder_fd, &info) == 0 && !info.st_nlink;
}

/* Once a temporary folder has been cleaned, anybody could make one of the same name. */
bool state_is_lost(const struct state *state)
{
    return is_removed(state->work_fd) || (state->scratch_path && is_removed(state->scratch_fd));
}

void state_close(struct state *state)
{
    remove_scratch(state);
    if (state->work_path)
        (void)folder_remove(AT_FDCWD, state->work_path);
    if (state->path)
        fd_close(&state->work_fd);
    free(state->work_path);
    free(state->path);
    *state = (struct state){ .work_fd = -1 };
}
