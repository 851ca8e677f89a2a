/* The levels of isolation, by name and by strength. Their numbers in the protocol tell only in
 * which order they were added. */
#pragma once

#include "proto/message.h"

/* As --sandbox and `allow` name them, the strongest first. A level's place here is its rank. */
#define LEVEL_CHOICES "full|landlock|no-namespaces|off"

enum {
    LEVEL_COUNT = 4
};

Rrun__Isolation level_at(int rank);
/* A level that this version does not know counts as the weakest. */
int level_rank(Rrun__Isolation level);
const char *level_name(Rrun__Isolation level);
/* Whether a test at this level is kept from the network, unless it asks for that. */
bool level_bars_network(Rrun__Isolation level);
