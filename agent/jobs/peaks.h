/* The GPU memory that commands used on this runner, for callers that keep no history, as a launcher
 * does not. It is a cache of a fixed size, in memory and in one file, and may forget any entry. */
#pragma once

#include "base/digest.h"

/* Of a command that is to have a device to itself next time. */
#define PEAK_WHOLE_DEVICE ((uint64_t)UINT32_MAX << 20)

/* Touches the file only on first use. */
struct peaks *peaks_new(const char *state_dir);
/* Takes NULL. Not for a running loop. */
void peaks_free(struct peaks *peaks);

/* Gives 0 for a command that is not known. */
uint64_t peaks_get(struct peaks *peaks, const struct digest *command);
/* Rounds up to a MiB, and to at least one. */
void peaks_put(struct peaks *peaks, const struct digest *command, uint64_t bytes);
