/* What all the tests of one call share. For this folder only. */
#pragma once

#include "base/loader.h"
#include "controller/files/find/digests.h"
#include "controller/files/find/fence.h"
#include "controller/files/find/inputs.h"

struct workspace {
    struct file_settings settings;
    struct fence fence;
    struct facts facts;
    struct loader loader;
    struct digests digests;
    struct strings named_roots; /* from --root, free of links */
    struct strings said;
    struct strings searched;          /* folders that have been searched for drivers */
    char *cmake_build, *cmake_source; /* the last pair that was looked up */

    struct inputs *by_key;
    TAILQ_HEAD(, inputs) idle;
    size_t idle_count;
};

/* Keeps memory bounded. Facts from before the call are no longer valid. */
void workspace_tidy(struct workspace *workspace);
/* Says a line unless this call has said it already. */
void workspace_say_once(struct workspace *workspace, const char *format, ...) PRINTF(2, 3);
/* Whether the folder may be a root that nobody named. */
bool workspace_may_share(const struct workspace *workspace, const char *folder);
/* Fails unless the path exists and may be sent. `what` is "--send" or its like. */
int workspace_check_named(struct workspace *workspace, const char *what, const char *path,
                          struct error *err);
