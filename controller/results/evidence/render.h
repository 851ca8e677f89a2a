/* What an Exit says about a failure, as text. All of it is escaped, and so safe to print. Each
 * line ends with a newline and has no prefix. */
#pragma once

#include "proto/message.h"

enum recovered_stdout {
    RECOVERED_SHOW,
    /* For a report that goes down the pipe of the test's stdout, where it could satisfy a check. */
    RECOVERED_WITHHOLD,
};

/* Each crash with its stack, each thread at a timeout, the kernel log's GPU faults, and the
 * versions of the drivers. Adds nothing if the test neither crashed nor hung nor faulted a GPU.
 * `devices` are the ids of those that the test held, between commas, or NULL. */
void evidence_render(const Rrun__Exit *exit, const char *devices, enum recovered_stdout recovered,
                     struct buffer *out);
/* The same, also with the stacks of children that the test seems to have meant to die. */
void evidence_render_all(const Rrun__Exit *exit, const char *devices, struct buffer *out);

/* The crash that explains the job's end, or NULL. */
const Rrun__Crash *evidence_deciding_crash(const Rrun__Evidence *evidence);

/* One line that is the same for crashes with the same top frames, such as "SIGSEGV in
 * compile (libcpu.so) < build (libcpu.so)". NULL without a crash. The caller frees it. */
char *evidence_signature(const Rrun__Exit *exit);

/* What the test ran on, ready for a bug report. `runner` is the Hello's. Either may be NULL. */
void evidence_render_fingerprint(const Rrun__Fingerprint *runner, const Rrun__Exit *exit,
                                 const char *devices, struct buffer *out);

/* "rrun repro -H HOST JOB", or NULL if the runner kept no record. `address` should reach the host
 * from a machine without this one's config. The caller frees the line. */
char *evidence_repro_line(const Rrun__Exit *exit, const char *address, const char *job);
/* Where the job's core file is on this machine, or NULL. Takes NULL. */
const char *evidence_core_path(const Rrun__Evidence *evidence);
