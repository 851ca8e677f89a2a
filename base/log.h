/* Lines on stderr, for people. Any thread may write them. */
#pragma once

#include "base/buffer.h"

/* Prints to stderr in one write, with the program's name before every line. Control characters
 * are escaped, since the text may quote a peer or a test. */
void say(const char *format, ...) PRINTF(1, 2);
void say_as(const char *program_name);
/* From now on, each line starts with the time in UTC. */
void say_with_times(void);

/* From now on, say() on this thread hands its finished lines to `take`, which may empty the buffer,
 * and writes nothing. NULL undoes that. */
typedef void say_taker(void *context, struct buffer *lines);
void say_divert(say_taker *take, void *context);
