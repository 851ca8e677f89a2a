/* Works out what a test created, changed and deleted.
 *
 * The controller never deletes a folder whole, as it may hold files that the test could not see.
 * So a deleted folder is spelled out here, children first, from what the test's view held. */
#pragma once

#include "agent/files/job_files.h"

struct changes {
    ARRAY(Rrun__Entry) entries;
    struct arena arena;
};

/* `folder_fd` is from sandbox_written_fd(). */
int changes_find(struct job_files *files, int folder_fd, struct changes *ret, struct error *err);
void changes_clear(struct changes *changes);
