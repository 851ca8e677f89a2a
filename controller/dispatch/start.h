/* The parts of a Start that depend on the runner that it goes to, and on what its agent can do. */
#pragma once

#include "controller/dispatch/fit.h"
#include "controller/links/address.h"

/* Says where on the runner the job may run, and who asks. It is all that a probe needs. */
void start_place(Rrun__Start *start, const struct placement *wanted, const struct standing *runner,
                 struct fit fit, struct arena *arena);
/* Gives it the level of isolation that the host's own settings ask for. */
void start_choose_level(Rrun__Start *start, const struct placement *wanted,
                        const struct standing *runner, const struct link_settings *host);
/* After start_place(): adds a note for each thing that the runner's agent is too old to do. */
void start_note_old_agent(const Rrun__Start *start, const struct placement *wanted,
                          const struct standing *runner, struct fit fit, struct strings *notes);
/* A Start.caller: it tells a process from those of other machines and containers too. */
uint64_t start_caller_of(pid_t pid);
