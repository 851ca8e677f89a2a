/* Unpacked folders in rrun's cache, each named by a digest of what it was made from.
 *
 *     unpacked-1/roots/KEY   is complete, and never changes; its users hold a shared lock
 *     unpacked-1/uses/KEY    has that root's size in bytes, and its mtime is the root's last use
 *     unpacked-1/notes/KEY   a few bytes, such as which root an archive gave
 *     unpacked-1/partial/    folders that are being filled
 *
 * Unpacking removes what no call has used for two weeks, and then the least recently used roots
 * while they take too much space. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"

/* A folder that stays for as long as this is held. A zeroed one holds nothing. */
struct stored {
    char *path;
    int fd;
};

typedef int store_filler(void *context, int root_fd, struct error *err);

bool store_find(const char *cache_dir, const struct digest *key, struct stored *ret);
/* The same, but a folder that is not there is filled first. */
int store_get(const char *cache_dir, const struct digest *key, store_filler *fill, void *context,
              struct stored *ret, struct error *err);
void stored_clear(struct stored *stored);

/* Gives a descriptor that keeps other calls from doing the same work until it is closed. */
int store_lock(const char *cache_dir, const struct digest *key, struct error *err);
/* An empty folder for work on the way, which store_drop() removes. */
int store_scratch(const char *cache_dir, struct stored *ret, struct error *err);
void store_drop(struct stored *scratch);

bool store_read_note(const char *cache_dir, const struct digest *key, struct buffer *out);
void store_write_note(const char *cache_dir, const struct digest *key, const char *text);
/* A key that changes whenever the open file does, and costs no reading. */
struct digest store_key_of_file(int fd, const char *purpose);
