/* Notices when a test prints that GPU memory has run out, in any runtime's words. */
#pragma once

#include "base/memory.h"

/* Starts out zeroed. */
struct shortage {
    bool is_named;
    char recent[32]; /* the last letters seen, for words that straddle two pieces */
};

/* Takes the output piece by piece. Of a long piece it reads only the end. */
void shortage_scan(struct shortage *shortage, const char *data, size_t size);
