/* --help, made from the tables of commands and options. */
#pragma once

#include "controller/cli/commands.h"

void help_describe(const struct command *command, struct buffer *out);
