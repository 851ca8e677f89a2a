/* Why a job gave no verdict, and whether its task has had enough such jobs. These are pure
 * functions. Whether a verdict itself deserves a retry is for the task's owner to say. */
#pragma once

#include "controller/dispatch/job.h"

enum job_end {
    END_RAN,
    END_NOT_FOUND,
    END_NOT_EXECUTABLE,
    END_CANCELLED,       /* by the task's owner */
    END_CANCELLED_THERE, /* by somebody on the runner, who would not want it back */
    END_HANDED_BACK,     /* it was recalled, or its device went out of service first */
    END_REFUSED,
    END_PIN_CONFLICT,
    /* The rest are faults. */
    END_INPUT_CHANGED,
    END_UNSERVED, /* refused only once it had run */
    END_VOID,     /* the controller could not do its part */
    END_LINK_LOST,
    END_RUNNER_FAULT,
};

/* `fit_now` is how the task fits the job's runner by now. */
enum job_end retry_classify(const struct job_report *report, bool is_cancelled, struct fit fit_now);

/* What has gone wrong for one task so far. */
struct setbacks {
    char *reason; /* why the last runner did not run it, or NULL */
    uint8_t faults, input_changes;
    uint8_t links_lost;                 /* while it was running */
    bool has_pin_conflict, was_refused; /* with some runner's pins; for any other reason */
};

enum retry_limit {
    LIMIT_NONE,
    LIMIT_FAULTS,
    LIMIT_LINKS_LOST
};

/* Counts a fault, and gives the limit that the task has reached. With a `faults_max` of 0, the
 * usual limit holds and a fault is not counted if the runner `fails_anyway`, with any task. */
enum retry_limit retry_count_fault(struct setbacks *setbacks, const struct job_report *report,
                                   bool fails_anyway, unsigned faults_max);
