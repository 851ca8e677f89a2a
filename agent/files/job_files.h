/* One job's files. For this folder only; others use files.h. */
#pragma once

#include "agent/files/demand/mirror.h"
#include "agent/files/files.h"

/* A file that the job has opened on demand. */
struct pin {
    const struct node *node;
    UT_hash_handle hh;
};

struct job_files {
    uint32_t job_id;
    struct agent *agent;
    struct session *session; /* NULL once it is detached */
    const Rrun__Start *start;
    struct tree *tree;
    struct sandbox *sandbox;
    bool has_ended, has_failed;
    Rrun__Exit__Outcome failure;
    char *fault;

    struct mirror *mirror; /* these two are NULL if nothing is fetched on demand */
    struct view *view;
    struct layer *fetched; /* holds a link to each of `pins`, which keeps it in the cache */
    struct pin *pins;
    bool has_met; /* it added to the mirror's `met` */
    struct strings looked_up, listed;
    TAILQ_HEAD(, wait) waits;
    uint64_t waiting_since_us, waited_us;

    struct outbound *outbound;
    struct sender *sender;
    bool is_returned, wrote;
    struct strings notes;
    loop_callback *done;
    void *context;
};

void job_files_fail(struct job_files *files, Rrun__Exit__Outcome outcome, const struct error *err);
/* Pauses or resumes the clock, after `waits` changed. */
void job_files_follow_waits(struct job_files *files);
/* For the report: the job had to ask for a name in the folder, or with NULL got all of it. */
void job_files_note_answer(struct job_files *files, const struct node *folder, const char *name);

/* Gives 0, STORE_MISSING or -1. */
int job_files_pin(struct job_files *files, struct node *node, struct error *err);
int job_files_open_fetched(const struct job_files *files, const struct node *node);
