/* What holds for all the files of one call: what may be shared, and the threads that read and write
 * them. No field changes after workspace_new(), so any thread may use it. */
#pragma once

#include "base/work.h"
#include "controller/files/find/digests.h"
#include "controller/files/find/fence.h"

#include <stdatomic.h>

struct workspace {
    struct file_settings settings;
    struct fence fence;
    struct strings named_roots; /* from --root, free of links */
    char *entered_as;           /* the shell's name for the working folder, if that is another */
    struct digests *digests;
    /* They are kept here because their work can outlast the link or the job that it is for. Hashing
     * has threads of its own, so that a huge file holds up no reading. `writer` is one thread. */
    struct workers *hashers, *readers, *writer;
    atomic_bool is_closing; /* nobody waits for a search or a digest any more */
    struct said_lines *said;
};

/* Checks --send, --root and --hide. */
struct workspace *workspace_new(const struct file_settings *settings, struct error *err);
/* Cuts searching and hashing short, and waits for the workers. Not for a running loop. */
void workspace_close(struct workspace *workspace);
void workspace_free(struct workspace *workspace);

/* Says a line unless this call has said it already. */
void workspace_say_once(const struct workspace *workspace, const char *format, ...) PRINTF(2, 3);
/* Whether the folder may be a root that nobody named. */
bool workspace_may_share(const struct workspace *workspace, const char *folder);
/* Fails unless the path exists and may be sent. `what` is "--send" or its like. */
int workspace_check_named(const struct workspace *workspace, struct file_facts *facts,
                          const char *what, const char *path, struct error *err);
