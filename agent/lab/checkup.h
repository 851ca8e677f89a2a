/* The runner's side of 'rrun doctor': what works here, and the remedy for what does not. */
#pragma once

#include "agent/agent.h"

void checkup_run(struct agent *agent, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena);
