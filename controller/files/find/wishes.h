/* The part of a test's command that bears on its files. Tests with equal wishes share a tree. */
#pragma once

#include "controller/files/find/workspace.h"

/* Paths are absolute, with their links as they were typed. */
struct wishes {
    char *cwd;
    char *path, *library_path, *preload; /* the test's PATH, LD_LIBRARY_PATH and LD_PRELOAD */
    struct strings programs;
    struct strings named;   /* files and folders that the arguments name */
    struct strings outputs; /* paths that they name, outside `cwd`, which do not exist yet */
    struct strings send, earlier;
    struct strings sent_folders; /* those of `send` */
    bool is_linked;              /* later tests may start from what it writes */
    struct digest habit;         /* names the command among those whose files are remembered */
    struct digest key, base_key; /* of all the wishes, and of `sent_folders` */
};

void wishes_make(struct workspace *workspace, const struct inputs_request *request,
                 struct wishes *ret);
void wishes_clear(struct wishes *wishes);
