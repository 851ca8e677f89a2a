/* The records on disk, below the state folder. Several agents may share them, without locks.
 *
 *     records/failed/JOB          a failure's record
 *     records/files/NAME          a link to a cached file, which keeps it from being evicted
 *     records/files/NAME.used     its mtime is that of the last failure that used the file
 *     records/passed/HOUR-N       the records of passing jobs, one after the other
 *     records/growth              when they were last pruned, and what was added since */
#pragma once

#include "agent/trees/tree.h"

/* These four are for the loop, and the rest is for any other thread. */
struct archive *archive_new(const char *state_dir, struct store *store);
void archive_set_limits(struct archive *archive, uint64_t size_bytes, uint64_t age_ms);
bool archive_wants_pruning(const struct archive *archive);
void archive_free(struct archive *archive);

void archive_prune(struct archive *archive);

/* These give whether the record was stored. A full disk is no reason to fail a job. `common` may be
 * NULL. */
bool archive_add_failure(struct archive *archive, Rrun__Record *record,
                         const struct common_files *common);
/* `runner` is a packed Record with the fingerprint, which `record` lacks. */
bool archive_add_pass(struct archive *archive, Rrun__Record *record, const struct buffer *runner,
                      const struct common_files *common);
/* Adds to the record of a job that ran several cases. */
void archive_add_cases(struct archive *archive, const char *job, Rrun__Case **cases, size_t count);

Rrun__Record *archive_find(struct archive *archive, const char *job, struct arena *arena,
                           struct error *err);

static inline bool entry_has_content(const Rrun__Entry *entry)
{
    return entry->kind == RRUN__ENTRY__KIND__FILE && entry->digest.len;
}

/* Opens a recorded file, and makes sure that the cache has it too. Gives -1 if it is gone. */
int archive_open_file(struct archive *archive, const Rrun__Entry *entry);
