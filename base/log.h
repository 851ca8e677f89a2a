/* Lines on stderr, for people. Any thread may write them. */
#pragma once

#include "base/memory.h"

/* Prints to stderr in one write, with the program's name before every line. Control characters
 * are escaped, since the text may quote a peer or a test. */
void say(const char *format, ...) PRINTF(1, 2);
void say_as(const char *program_name);
