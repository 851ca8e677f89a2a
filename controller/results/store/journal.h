/* One call's part in a run, while it is written. Trouble with the disk costs only the stored copy:
 * the events then stay in memory, so that the summary and the reports are still whole. */
#pragma once

#include "controller/results/store/runs.h"

struct journal {
    struct run run;     /* reads back what this call has added */
    char *state_folder; /* the one that took the run */
    bool made_run;      /* no earlier call shares the run */
    int fd, lock_fd;
    uint64_t size_bytes;
    struct buffer unwritten;
    char log_tag[16]; /* keeps the names of logs apart from those of other calls */
    uint64_t log_count;
};

/* `name` may be NULL. These three fail with a warning to pass on, and the journal works even so. */
int journal_open(struct journal *journal, const char *state_folder, const char *name,
                 struct error *err);
/* With `may_wait`, the line may stay unwritten until one without, or until journal_flush(). */
int journal_add(struct journal *journal, const char *json, bool may_wait, struct error *err);
int journal_flush(struct journal *journal, struct error *err);
/* A new path for an attempt's logs to start with, or NULL if the run has no folder. */
char *journal_log_stem(struct journal *journal, const char *test);
/* Takes back what this call has stored. */
void journal_remove(struct journal *journal);
void journal_close(struct journal *journal);
