/* What went amiss in one write-back: notes for the user, failures, and files that were refused. A
 * zeroed one is empty. */
#pragma once

#include "base/error.h"
#include "base/path_set.h"
#include "base/strings.h"

struct mishaps {
    struct strings notes;
    size_t note_count, failure_count;
    struct error error;             /* the first failure */
    struct path_set refused_mtimes; /* in decimal */
};

void mishaps_note(struct mishaps *mishaps, const char *path, const char *what, const char *why);
/* With errno as the cause. */
void mishaps_fail(struct mishaps *mishaps, const char *path);
/* A file or link is not brought back, which is no failure. Without `why`, it goes unsaid. */
void mishaps_refuse(struct mishaps *mishaps, const char *path, int64_t mtime_ns, const char *why);
/* Whether one of the caller's files may have been renamed to a refused one. A file is known by its
 * mtime, which a rename keeps. */
bool mishaps_has_refused(const struct mishaps *mishaps, int64_t mtime_ns);
/* Fails if anything did. */
int mishaps_report(const struct mishaps *mishaps, struct strings *notes, struct error *err);
void mishaps_clear(struct mishaps *mishaps);
