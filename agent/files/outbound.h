/* The bytes of a job's WRITTEN stream. */
#pragma once

#include "agent/files/job_files.h"

/* Sets `ret` to NULL if the test wrote nothing that goes back. */
int outbound_new(struct job_files *files, int folder_fd, struct outbound **ret, struct error *err);
/* Gives 0 at the end. */
ssize_t outbound_read(struct outbound *outbound, void *data, size_t size, struct error *err);
void outbound_free(struct outbound *outbound);
