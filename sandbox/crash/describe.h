/* Makes a crash report of the snapshots, and sends it to the agent. */
#pragma once

#include "sandbox/crash/files.h"
#include "sandbox/crash/snapshot.h"

enum {
    DESCRIBE_MAX_MS = 10000
};

/* Only a failed test's report has stacks and libraries. No process of the test may be running. */
void describe_snapshots(struct snapshots *snapshots, bool test_failed, struct described_files files,
                        int channel_fd);
