/* Works out what a test created, changed and deleted.
 *
 * The controller never deletes a folder whole, as it may hold files that the test could not see.
 * So a deleted folder is spelled out here, children first, from what the test's view held. */
#pragma once

#include "agent/demand/demand.h"

/* The files of a test that has ended. */
struct job_files {
    const Rrun__Start *start; /* says which paths go back */
    struct tree *tree;
    const struct demand_client *client; /* stopped, or NULL */
    int written_fd;                     /* from sandbox_written_fd() */
    uid_t uid;                          /* whom the test ran as */
};

struct changes {
    ARRAY(Rrun__Entry) entries;
    struct arena arena;
};

/* Not for the loop. Adds a line to `notes` for what cannot go back. */
int changes_find(const struct job_files *files, struct changes *ret, struct strings *notes,
                 struct error *err);
void changes_clear(struct changes *changes);
