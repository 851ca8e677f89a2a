/* One run that stands for many of its kind in the report of a hunt or a bisection. */
#pragma once

#include "controller/dispatch/dispatch.h"

/* Both are NULL until there is a run that has a record. */
struct example {
    const char *job;   /* JOB@HOST */
    const char *repro; /* the command that runs it again, safe to show */
};

/* Takes the run, if that has a record and there is none yet. */
void example_offer(struct example *example, const struct outcome *outcome, struct arena *arena);
/* Adds the title and the command that compares the two, unless one of them is lacking. */
void examples_add_diff(const char *title, struct example passed, struct example failed,
                       struct buffer *out);
