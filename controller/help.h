/* --help, made from the tables of commands and options. */
#pragma once

#include "controller/call.h"

void help_describe(const struct command *command, struct buffer *out);
