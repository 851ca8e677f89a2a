/* --help, made from the tables of commands and options. */
#pragma once

#include "controller/cli/call.h"

void help_describe(const struct command *command, struct buffer *out);
