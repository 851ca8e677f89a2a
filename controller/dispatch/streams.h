/* A running job's stdin, stdout and stderr, between its link and its owner. */
#pragma once

#include "controller/dispatch/outcome.h"
#include "controller/links/runner_link.h"

/* `on_drained` is called if job_streams_finish() gave false, once all output has been taken. */
struct job_streams *job_streams_new(struct runner_link *link, uint32_t job_id, bool has_input,
                                    const struct task_streams *ends, loop_callback *on_drained,
                                    void *context);
/* Nothing more will arrive, and the link may go. Gives false while a slow reader still has output
 * to take. */
bool job_streams_finish(struct job_streams *streams);
/* Takes NULL. */
void job_streams_free(struct job_streams *streams);
