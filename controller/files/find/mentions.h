/* The part of a test's command that bears on its files. Tests whose mentions have the same key
 * share a tree. Finding them takes a few lstat() calls for each word, however large the files are.
 */
#pragma once

#include "controller/files/find/layers.h"
#include "controller/files/find/workspace.h"
#include "proto/environment.h"

/* Lists end with NULL. Relative paths start at `cwd`. */
struct inputs_request {
    const char *cwd; /* absolute */
    /* The paths of the program and of those that wrappers such as `not` will run, outermost first.
     * One that is missing or cannot be executed is an error. A name that only the runner can look
     * up is not among them, so the list can be empty. */
    const char *const *programs;
    const char *const *arguments;          /* from argv[1] on; any may name a file */
    const struct environment *environment; /* resolved */
    const char *const *send;               /* besides --send */
    /* Folders of files that earlier tests wrote, oldest first. NULL for a test that is linked to no
     * other; what a linked one writes comes back even with --discard. */
    const char *const *earlier;
    struct layer_stack layers;
};

/* Paths are absolute, with their links as they were typed. */
struct mentions {
    char *cwd;
    struct layer_stack layers;
    char *path, *library_path, *preload; /* the test's PATH, LD_LIBRARY_PATH and LD_PRELOAD */
    struct strings programs;
    struct strings named; /* files and folders that the arguments name */
    struct strings
        outputs; /* paths that they or variables name, outside `cwd`, which do not exist yet */
    /* What variables name: files, folders and bare names of libraries. */
    struct strings reached;
    struct strings searched; /* the folders among them that hold programs, and so take no writes */
    struct strings send, earlier;
    struct strings sent_folders; /* those of `send` */
    bool is_linked;              /* later tests may start from what it writes */
    struct digest command_id;    /* names the command among those whose files are remembered */
    struct digest key, base_key; /* of all the mentions, and of `sent_folders` */
};

void mentions_make(const struct workspace *workspace, struct file_facts *facts,
                   const struct inputs_request *request, struct mentions *ret);
void mentions_clear(struct mentions *mentions);
