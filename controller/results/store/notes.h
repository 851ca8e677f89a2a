/* What the history wants of a run's attempts, packed in memory until the run ends. */
#pragma once

#include "controller/results/store/event.h"

struct attempt_note {
    int64_t started_ms, duration_ms;
    int64_t gpu_bytes; /* 0 if it was not measured, else at least 1 */
    enum status status;
    bool passed;       /* whatever was expected of it */
    bool passed_later; /* it failed, and a retry passed */
    const char *test, *job, *cause, *crash;
    const char *host, *device, *model, *driver, *vary; /* `vary` is JSON */
};

struct attempt_notes {
    struct buffer packed;
    ARRAY(struct buffer) settings; /* the five last fields of a note, which many notes share */
};

/* Notes each attempt that ran to a verdict of its own. */
void attempt_notes_add(struct attempt_notes *notes, const json_t *result);
/* Reads the note at `*at`, which starts as 0, and moves on. Gives false past the last. */
bool attempt_notes_next(const struct attempt_notes *notes, size_t *at, struct attempt_note *ret);
void attempt_notes_clear(struct attempt_notes *notes);
