/* Finds the other rrun calls of the pipeline that this one is in.
 *
 * In `rrun a | rrun b`, neither program may be able to end before the other runs. So a call that
 * has to wait for a share names the others to its runners, and may then run on one of theirs. */
#pragma once

#include "controller/dispatch/dispatch.h"

/* Searches again and again, less and less often, since a stage may start its call late. */
struct pipeline_search *pipeline_search_new(bool quiet);
/* For a task that has been told to wait. NULL stops the search. */
void pipeline_search_for(struct pipeline_search *search, struct task *task);
/* Not for a running loop. */
void pipeline_search_free(struct pipeline_search *search);
