/* Keeps secrets out of records and reports, also where a value was copied: into an argument,
 * another variable, or the output that a crash left behind. */
#pragma once

#include "proto/message.h"

bool start_has_secret(const Rrun__Start *start);
/* Gives a copy of `start` that is fit to be stored, and makes `exit` so. */
Rrun__Start *secrets_remove(const Rrun__Start *start, Rrun__Exit *exit, struct arena *arena);
