/* One call of rrun, as the agent sees it: it hands each frame to the call's trees, files on demand,
 * jobs or record requests. A connection carries one session, or many if a keeper shares it. */
#pragma once

#include "agent/jobs/job.h"

/* What all sessions of an agent use. */
struct session_services {
    struct tree_settings trees;
    struct demand *demand;
    struct jit *jit;
    struct records *records;
    struct job_services *jobs;
};

/* The sessions of one connection. */
struct sessions {
    /* The owner sets these. */
    const struct session_services *services;
    struct flows *flows;
    const struct peer *peer;

    struct session *by_number;
};

bool sessions_have(const struct sessions *sessions, uint32_t number);
/* A session begins with its first frame, and ends with CLOSE. */
int sessions_on_frame(struct sessions *sessions, const struct frame *frame, struct error *err);
/* Ends them all, and kills their jobs. */
void sessions_clear(struct sessions *sessions);
