/* Asks a runner about itself, and about a job that it has a record of. Each call waits for the
 * answer, so none may be made while the loop runs. */
#pragma once

#include "controller/cli/call.h"
#include "controller/links/runner_link.h"

struct recorded {
    const char *address;        /* as it was given */
    const char *host;           /* its name in results and placements */
    const char *job;            /* NULL if only the runner was asked about */
    const Rrun__Record *record; /* if set, so are its start, exit and fingerprint */
    const Rrun__RecordReply *now;
    const char *devices; /* those that the job held, between commas; NULL without a job */
    struct arena arena;
};

/* Whether the text has the form JOB or JOB@HOST. */
bool recorded_is_job(const char *text);
/* For JOB alone, the call's hosts are asked in turn. The caller clears `ret` either way. The
 * error's code is ENOENT if every host answered that it has no such record. */
int recorded_open_job(const struct call *call, const char *text, struct recorded *ret,
                      struct error *err);
int recorded_open_host(const struct call *call, const char *host, struct recorded *ret,
                       struct error *err);
/* Asks again for `now`, with these libraries too. */
int recorded_ask_libraries(const struct call *call, struct recorded *recorded,
                           const struct strings *paths, struct error *err);
/* Fails unless the runner still has all of the job's files. */
int recorded_check_files(const struct recorded *recorded, struct error *err);
void recorded_clear(struct recorded *recorded);
#define auto_recorded __attribute__((cleanup(recorded_clear)))

/* The command, quoted as for a shell. Not escaped. */
char *recorded_command(const Rrun__Record *record) NEVER_NULL;
/* Such as "exited with 1" or "died by SIGSEGV". */
char *exit_summary(const Rrun__Exit *exit) NEVER_NULL;
/* How, where and when the job ended. Not escaped. */
char *recorded_title(const struct recorded *job) NEVER_NULL;
/* All that the record says, ready for a bug report. */
void recorded_render(const struct recorded *job, struct buffer *out);

/* A folder of files named by their digests, on their way from one runner to another. */
struct spool {
    char *path; /* NULL until something is in it */
    int lock_fd;
};

int spool_download(struct spool *spool, const struct call *call, const struct recorded *recorded,
                   struct error *err);
void spool_remove(struct spool *spool);
#define auto_spool __attribute__((cleanup(spool_remove)))
