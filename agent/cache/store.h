/* The files of the cache. Layers are hard links to its objects, and links share a mode and an
 * mtime, so an object is named by those as well as by its SHA-256. Any thread may use a store. */
#pragma once

#include "proto/message.h"

#include <sys/types.h>

struct object {
    struct digest digest;
    uint64_t size;
    int64_t mtime_ns;
    uint32_t mode;
};

enum {
    OBJECT_KEY_BYTES = offsetof(struct object, mode) + sizeof(uint32_t) /* without padding */
};

struct object_name {
    char text[128];
};

struct temporary_name {
    char text[32];
};

struct store_settings {
    const char *state_dir;
    int work_fd; /* this agent's own folder, which holds trees/; it stays the caller's */
    uint64_t limit_bytes;
    uid_t uid; /* tests must own their files, to write to them through an overlay */
    gid_t gid;
};

/* A file on its way in. It starts as INCOMING_INIT. */
struct incoming {
    int fd;
    struct temporary_name name;
    struct hasher hasher;
    uint64_t size;
};
#define INCOMING_INIT                                                                              \
    {                                                                                              \
        .fd = -1                                                                                   \
    }

enum {
    STORE_MISSING = 1,
    STORE_MISMATCH,
    STORE_NEEDS_COPY
};

struct store *store_open(const struct store_settings *settings, struct error *err);
/* Takes NULL. */
void store_close(struct store *store);
void store_set_limit(struct store *store, uint64_t limit_bytes);

/* Gives 0, STORE_MISSING or -1. An object that was damaged or evicted is simply missing. If the
 * store has the same bytes with another mode or mtime, it makes the object by copying those. */
int store_link(struct store *store, const struct object *object, int dir_fd, const char *name,
               struct error *err);
/* The same for the loop: it gives STORE_NEEDS_COPY and does not copy. */
int store_try_link(struct store *store, const struct object *object, int dir_fd, const char *name,
                   struct error *err);
/* Whether it has those bytes with any mode and mtime, which may yet turn out to be damaged. */
bool store_has_content(const struct store *store, const struct digest *digest);
/* Opens the object for reading, or gives -1. */
int store_open_object(struct store *store, const struct object *object);
/* Gives a file that is not an object the same owner as those. Sets errno. */
int store_hand_to_tests(const struct store *store, int dir_fd, const char *name);

int store_write(struct store *store, struct incoming *incoming, const void *data, size_t size,
                struct error *err);
/* Gives 0, STORE_MISMATCH or -1. Either this or store_abandon() ends every incoming file. */
int store_commit(struct store *store, struct incoming *incoming, const struct object *object,
                 struct error *err);
void store_abandon(struct store *store, struct incoming *incoming);

/* Notes that the user has sent those bytes. */
void store_note_sender(struct store *store, const char *user, const struct digest *digest);
/* Opens an intact object with that content, but only if the user has sent it, or gives -1. */
int store_open_sent(struct store *store, const char *user, const struct digest *digest,
                    uint64_t size);

/* Keeps the objects with that content from being evicted, between their arrival and their first
 * link. Each call with true needs one with false. */
void store_spare(struct store *store, const struct digest *digest, bool is_spared);
bool store_is_over_limit(const struct store *store);
/* Evicts objects that nothing links to, least recently used first, down to that share of the
 * limit. */
void store_trim(struct store *store, unsigned percent);

struct object entry_object(const Rrun__Entry *entry);
struct object_name object_name(const struct object *object);
/* Whether a file still is as the store made it. Any write changes its mtime. The name "" stands for
 * `dir_fd` itself. */
bool object_is_intact(const struct object *object, int dir_fd, const char *name);
