/* The runner's side of 'rrun doctor': what works here, and the remedy for what does not. */
#pragma once

#include "agent/server/runner.h"

void checkup_run(const struct runner *runner, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena);
