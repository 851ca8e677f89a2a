/* One result in words, the same on the console and in the reports. All of it is safe to show. */
#pragma once

#include "controller/results/store/runs.h"

/* "CRASH", as a line begins. */
struct status_label {
    char text[12];
};
struct status_label describe_status(enum status status);

/* Adds the start and the end of a log, in about `max_bytes`. Gives false if the attempt has no log
 * of that `stream`, which is "stdout" or "stderr". */
bool describe_log(const struct run *run, const json_t *attempt, const char *stream,
                  size_t max_bytes, struct buffer *out);
/* The attempt's evidence, not yet escaped, with its core file's path as that is now. */
char *describe_evidence(const struct run *run, const json_t *attempt) NEVER_NULL;
/* "NAME on HOST/DEVICE (0.3 s): exit code 1", with no line end. */
void describe_briefly(const json_t *result, struct buffer *out);
/* Indented lines: where and how it ended, its output, the evidence and the repro line. With
 * `log_bytes` of 0, logs are only named. */
void describe_attempt(const struct run *run, const json_t *attempt, size_t log_bytes,
                      struct buffer *out);
void describe_attempts(const struct run *run, const json_t *result, size_t log_bytes,
                       struct buffer *out);
