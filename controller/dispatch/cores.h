/* Takes a crashed job's CORE stream into a file. */
#pragma once

#include "controller/links/runner_link.h"

/* The file is made next to the path `beside`, once there is something to put in it. */
struct core_file *core_file_new(struct runner_link *link, uint32_t job_id, const char *beside,
                                const char *job_name);
/* Nothing more will arrive, and the link may go. If all that `exit` announces is in the file, this
 * enters the file's path there. Otherwise it removes the file, and adds a note. Then it frees
 * `file`. Gives true if that is done already; otherwise `on_ended` follows, and the other arguments
 * must last until then. `file` and `exit` may each be NULL. */
bool core_file_end(struct core_file *file, const Rrun__Exit *exit, struct strings *notes,
                   struct arena *arena, loop_callback *on_ended, void *context);
