/* The runner's state as the protocol's messages, which live in `arena` and borrow from the agent.
 */
#pragma once

#include "agent/server/runner.h"

/* All of it but `fingerprint` and `files`. */
Rrun__Hello *status_hello(const struct runner *runner, const struct peer *peer,
                          struct arena *arena);
Rrun__Availability *status_availability(const struct runner *runner, const struct peer *peer,
                                        struct arena *arena);
void status_fill(const struct runner *runner, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena);
void status_list_jobs(const struct runner *runner, Rrun__LabReply *reply, struct arena *arena);
