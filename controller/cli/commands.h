/* The table of all commands, which the build makes from the files in commands/. */
#pragma once

#include "controller/cli/call.h"

/* Ends with NULL. A command finds it in its call. */
extern const struct command *const commands[];
