/* What reserve, release, drain and resume share: each asks hosts for one change, and shows how they
 * stand after it. */
#pragma once

#include "controller/lab/output.h"
#include "controller/lab/survey.h"

struct change_options {
    struct strings devices;
    char *reason;
    uint64_t duration_ms;
    bool wait;
};

/* Sets the survey up to ask for the change. The request lives in `arena`. */
void change_prepare(struct survey *survey, Rrun__LabRequest__Action action,
                    const struct change_options *options, struct arena *arena);
/* Shows the answers, and gives the exit code. */
int change_show(const struct survey *survey, struct answer *output);
