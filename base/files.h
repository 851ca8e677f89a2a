/* Whole files and folder trees. Functions that return int give -1 and set errno on failure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#include <sys/stat.h>

int file_read(int dir_fd, const char *path, size_t max_bytes, struct buffer *out);
/* The same, with an error that names the file and any limit that it is past. Its code
 * is errno's. */
int file_load(const char *path, size_t max_bytes, struct buffer *out, struct error *err);
/* A small file's text without surrounding white space, or NULL. */
char *file_read_line(int dir_fd, const char *path);
/* Writes to a file that exists already, as in /proc and /sys. */
int file_write_setting(int dir_fd, const char *path, const char *text);
/* Readers see the old content or the new, never a part. A power cut may leave the file empty, so
 * this is for what can be made again. */
int file_replace(const char *path, const void *data, size_t size, mode_t mode);

/* These four wait until their change would survive a power cut, so they are not for a loop. */
int file_replace_durably(const char *path, const void *data, size_t size, mode_t mode);
int folder_make_durably(const char *path, mode_t mode);
/* The bytes of a file, or the names in a folder. `fd` must not be of the O_PATH kind. */
int file_sync_fd(int fd);
/* That `path` was made, renamed or removed: it syncs the parent folder. */
int file_sync_name(const char *path);

/* Whether it is, or leads to, an ordinary file that this process may execute. */
bool file_is_program(const char *path);
/* A link's target, or NULL. */
char *file_read_link(int dir_fd, const char *path);
/* Opens `path` below `dir_fd`, and follows no link on the way. `path` must hold no "..". */
int file_open_beneath(int dir_fd, const char *path, int flags, mode_t mode);
/* The same for a clean absolute path. */
int file_open_without_links(const char *path, int flags);

int64_t file_time_ns(struct timespec time);
struct timespec file_time_from_ns(int64_t ns);

/* Makes the folder and any missing parents. */
int folder_make(int dir_fd, const char *path, mode_t mode);
int folder_open(int dir_fd, const char *path);
/* The names in a folder, sorted. */
int folder_list(int dir_fd, const char *path, struct strings *names);
/* Removes a file or a whole tree, read-only folders included. A missing one is no error. */
int folder_remove(int dir_fd, const char *path);

/* Makes the folder `name` in `parent`, and gives a descriptor whose lock marks it as in use. First
 * removes the folders there that are no longer locked, since their makers have died. */
int folder_make_locked(const char *parent, const char *name, mode_t mode);

/* Calls `visit` for everything below `path`, in order of name, parents first. Links are not
 * followed. `visit` gives FOLDER_ENTER, FOLDER_SKIP, or -1 to stop. */
enum {
    FOLDER_SKIP,
    FOLDER_ENTER
};
typedef int folder_visitor(void *context, const char *path, const struct stat *info);
int folder_walk(int dir_fd, const char *path, folder_visitor *visit, void *context);

/* `name` below an XDG base folder: the variable's, or `fallback` below the home folder. Without a
 * home it is NULL. */
char *folder_xdg(const char *variable, const char *fallback, const char *name);
/* Makes a folder in `parent` that only this user can enter, or checks the one that is there. */
char *folder_private(const char *parent, const char *prefix);
