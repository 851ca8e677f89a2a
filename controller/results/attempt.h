/* One try at a test, from its first byte of output to its record. results.h has the rest. */
#pragma once

#include "controller/results/results.h"
#include "controller/results/store/journal.h"

struct log_rules {
    uint64_t limit_bytes;
    struct strings secret_values;
};

/* The rules must outlive the attempt. */
struct attempt *attempt_new(struct journal *journal, const char *test,
                            const struct log_rules *rules);
/* Frees it, and keeps its logs. */
void attempt_free(struct attempt *attempt);

/* These are for an ended attempt, which still owns what they give. */
json_t *attempt_record(const struct attempt *attempt);
/* What it ran on, as text, or NULL. */
const char *attempt_fingerprint(const struct attempt *attempt);
/* The errno value with which one of its logs was cut short, or 0. */
int attempt_log_error(const struct attempt *attempt);
