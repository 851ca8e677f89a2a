/* The files that a test was given: its trees, and beneath them the folder that the agent fills as
 * it is asked. Nothing here is ever written, so what is found once is kept.
 *
 * As everywhere in this folder, a function gives 0 or an errno value. EINPROGRESS means that the
 * agent has been asked, and that the same call is to be made again after lower_take_answers(). */
#pragma once

#include "sandbox/sandbox.h"

#include <uthash.h>

enum lower_layer {
    LOWER_TREE,
    LOWER_BASE,
    LOWER_FETCHED,
    LOWER_HOME,
    LOWER_LAYERS,
    LOWER_FRAME = LOWER_LAYERS /* a folder that every test has, and no layer */
};

struct lower_entry {
    const char *path;
    mode_t mode; /* 0 if nothing is there */
    enum lower_layer layer;
    const char *target;                    /* of a link */
    bool is_placed, is_listed, is_removed; /* for upper.c */
    bool was_opened;                       /* by the test */
    bool may_have_changed; /* by a call of the test's, or by a copy in the upper folder */
    char *executable;      /* for exec.c */

    /* Only for lower.c. */
    bool is_known, is_whole;
    unsigned merged;          /* a bit for each layer in which it is a folder */
    unsigned asked, answered; /* a bit for each want */
    int errors[SANDBOX_WANTS];
    UT_hash_handle hh;
};

/* `trees` is the folder that holds the spec's. */
struct lower *lower_open(const struct sandbox_spec *spec, const char *trees, struct error *err);
/* The folder, and those above it, are there whatever the layers hold. */
void lower_add_frame(struct lower *lower, const char *path, mode_t mode);
/* It is -1 for a layer that the test lacks. */
int lower_layer_fd(const struct lower *lower, enum lower_layer layer);

/* `path` is clean. A want for a file's digest or content applies only if it is a file. */
int lower_find(struct lower *lower, const char *path, enum sandbox_want want,
               struct lower_entry **ret);
/* What an earlier lower_find() has found there, or NULL. */
struct lower_entry *lower_recall(const struct lower *lower, const char *path);
/* Adds the path of each child. With no `paths`, it only has them fetched. `files`, if any, takes
 * the files that lower_find() has not been asked about, which count as placed once the folder is
 * listed. */
int lower_list(struct lower *lower, struct lower_entry *folder, struct strings *paths,
               struct strings *files);
/* Has all that lies in the folder fetched. */
int lower_fetch_whole(struct lower *lower, struct lower_entry *folder);
/* As open(), and for reading. */
int lower_open_entry(const struct lower *lower, const struct lower_entry *entry, int flags);

/* Readable when answers have come, or -1 if none can. */
int lower_answers_fd(const struct lower *lower);
/* It waits for the first. */
void lower_take_answers(struct lower *lower);
