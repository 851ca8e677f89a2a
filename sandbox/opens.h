/* Tells the agent which of a few files the test opens. A process's maps would not do: a loader may
 * unload a driver before the process ends. */
#pragma once

#include "sandbox/sandbox.h"

struct opens {
    int fd; /* turns readable when there is something to report; -1 if nothing is watched */
    int watches[SANDBOX_WATCHED_MAX];
    size_t count;
    const struct strings *paths;
};

/* A file that cannot be watched is reported at once, as it may be opened. */
void opens_watch(struct opens *opens, const struct sandbox_spec *spec, int channel_fd);
/* For a file that the init has opened for the test. Without mounts, nothing else tells of it. */
void opens_note(const struct opens *opens, const char *path, int channel_fd);
void opens_report(const struct opens *opens, int channel_fd);
