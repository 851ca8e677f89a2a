/* All that lies between a test's end and its Exit: sending back what it wrote, checking that its
 * files were intact, and recording it. The user's workers do that, in one piece of work for a test
 * that wrote nothing. */
#pragma once

#include "agent/jit/jit.h"
#include "agent/jobs/written.h"
#include "agent/records/records.h"
#include "base/loop.h"

struct conclusion {
    /* The owner fills these in, and from conclusion_begin() on leaves them, and all that they point
     * to, alone. */
    uint32_t job_id;
    const char *job_name;
    struct caller caller; /* a copy, since the call may end while a worker is at it */
    struct records *records;
    struct job_files files;
    struct jit_use *jit;
    const struct sandbox_result *result;
    const struct environment *environment;
    struct strings devices, kernel_log;
    int first_device; /* its place among the runner's, or -1 */
    uint64_t started_wall_ms;
    struct neighbours neighbours;
    Rrun__Exit exit;    /* as far as it is known */
    struct arena arena; /* for `exit`; it has no shared_bytes */
    /* The last call. `exit` is complete, unless the conclusion was abandoned. */
    loop_callback *done;
    void *context;

    enum {
        CONCLUSION_IDLE,
        CONCLUSION_SENDING_CORE,
        CONCLUSION_WORKING,
        CONCLUSION_SENDING
    } state;
    bool is_abandoned, wrote;
    Rrun__Exit__Outcome failure;
    char *fault;
    struct strings notes;
    struct written *written;
    struct sender *core_sender;
    Rrun__Core core; /* with no process if none was sent */
};

void conclusion_init(struct conclusion *conclusion);
/* The test's files have failed it, so it ends that way whatever it did. The first cause counts. */
void conclusion_set_fault(struct conclusion *conclusion, Rrun__Exit__Outcome outcome,
                          const char *reason);
void conclusion_begin(struct conclusion *conclusion);
/* Nobody waits for the Exit any more. If it is still busy after this, `done` follows. */
void conclusion_abandon(struct conclusion *conclusion);
bool conclusion_is_busy(const struct conclusion *conclusion);
/* It must not be busy. */
void conclusion_clear(struct conclusion *conclusion);
