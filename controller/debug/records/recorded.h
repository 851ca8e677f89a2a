/* Asks a runner about itself, and about a job that it has a record of. Each call waits for the
 * answer, so none may be made while the loop runs. */
#pragma once

#include "controller/links/runner_link.h"

struct recorded {
    const char *address;        /* as it was given */
    const char *host;           /* its name in results and placements */
    const char *job;            /* NULL if only the runner was asked about */
    const Rrun__Record *record; /* if set, so are its start, exit and fingerprint */
    const Rrun__RecordReply *now;
    const char *devices;     /* those that the job held, between commas; NULL without a job */
    struct addresses runner; /* the first is asked */
    const bool *is_given_up; /* as in struct question */
    bool is_own;             /* likewise */
    struct arena arena;
};

/* Whether the text has the form JOB or JOB@HOST. */
bool recorded_is_job(const char *text);
/* Given `runner`, `host` and perhaps `job`, asks for the rest. `now` then also describes the
 * libraries at these paths. */
int recorded_ask(struct recorded *recorded, const struct strings *paths, struct error *err);
/* Fails unless the runner still has all of the job's files. */
int recorded_check_files(const struct recorded *recorded, struct error *err);
void recorded_clear(struct recorded *recorded);
#define auto_recorded __attribute__((cleanup(recorded_clear)))

/* The command, quoted as for a shell. Not escaped. */
char *recorded_command(const Rrun__Record *record) NEVER_NULL;
/* The test's name in its suite, or else the command. Not escaped. */
char *recorded_name(const Rrun__Record *record) NEVER_NULL;
/* Such as "exited with 1" or "died by SIGSEGV". */
char *exit_summary(const Rrun__Exit *exit) NEVER_NULL;
/* How, where and when the job ended. Not escaped. */
char *recorded_title(const struct recorded *job) NEVER_NULL;
/* All that the record says, ready for a bug report. */
void recorded_render(const struct recorded *job, struct buffer *out);
