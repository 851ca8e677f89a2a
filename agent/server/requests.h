/* Answers one connection's LabRequests. A reply waits until what it tells of is on disk, so that a
 * drain that was confirmed outlives the daemon. */
#pragma once

#include "agent/server/runner.h"
#include "proto/link.h"

struct lab_requests {
    const struct runner *runner;
    const struct peer *peer;
    struct link *link;
    TAILQ_HEAD(, lab_request) unanswered;
};

void lab_requests_init(struct lab_requests *requests, const struct runner *runner,
                       const struct peer *peer, struct link *link);
/* What has been asked for is still done, but not answered. */
void lab_requests_clear(struct lab_requests *requests);
int lab_requests_on_frame(struct lab_requests *requests, const struct frame *frame,
                          struct error *err);
