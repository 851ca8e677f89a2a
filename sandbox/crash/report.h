/* What was learned from a test's processes as they died, or as they hung. No string is NULL; one
 * that is not known is empty. The test can choose any of them, so escape them before printing. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

enum {
    CRASH_PROCESSES_MAX = 8,
    CRASH_THREADS_MAX = 64,
    CRASH_FRAMES_MAX = 64,
    CRASH_LIBRARIES_MAX = 512,
    CRASH_UNFLUSHED_MAX_BYTES = 16 * 1024,
    CRASH_REPORT_MAX_BYTES = 512 * 1024 /* all of it together */
};

struct crash_frame {
    const char *library; /* the path of the program or library, as the test saw it */
    uint64_t offset;     /* what addr2line takes for that file; with no file, the address */
    const char *function, *file;
    unsigned line;
    bool inlined;  /* into the next frame */
    bool is_jit;   /* its code was made at run time */
    bool is_exact; /* it was stopped or got a signal there, and is not at a call */
    bool is_guess; /* it was found by a search of the stack */
};

struct crash_thread {
    int id;
    const char *name;
    const char *state; /* on a timeout: "running", "sleeping in futex_wait" and their like */
    ARRAY(struct crash_frame) frames; /* innermost first */
    bool more_frames;
};

struct crash_process {
    int pid;
    const char *program;
    bool is_test;      /* the test's own process, and not one that it started */
    int signal_number; /* 0: it was alive at the timeout */
    const char *cause; /* "address not mapped", "stack overflow", "raised by the process itself" */
    bool has_address;
    uint64_t address;
    bool while_exiting;    /* exit() had been called, or main() had returned */
    const char *unflushed; /* what libc's stdout buffer still held; it may hold NULs */
    size_t unflushed_size;
    ARRAY(struct crash_thread) threads; /* the one that got the signal; on a timeout, all */
    unsigned more_threads;
};

struct crash_report {
    /* In order of death, then those alive at the timeout. Only a failed test's have stacks. */
    ARRAY(struct crash_process) processes;
    unsigned more_processes;
    struct strings libraries; /* real paths that a failed test's failed processes had loaded */
    struct arena arena;
};
