#include "proto/levels.h"

static const struct {
    Rrun__Isolation level;
    const char *name;
} levels[LEVEL_COUNT] = { { RRUN__ISOLATION__FULL, "full" },
                          { RRUN__ISOLATION__LANDLOCK, "landlock" },
                          { RRUN__ISOLATION__NO_NAMESPACES, "no-namespaces" },
                          { RRUN__ISOLATION__OFF, "off" } };

Rrun__Isolation level_at(int rank)
{
    return levels[rank].level;
}

int level_rank(Rrun__Isolation level)
{
    int rank = 0;
    while (rank < LEVEL_COUNT - 1 && levels[rank].level != level)
        rank++;
    return rank;
}

const char *level_name(Rrun__Isolation level)
{
    return levels[level_rank(level)].name;
}

bool level_bars_network(Rrun__Isolation level)
{
    return level == RRUN__ISOLATION__FULL || level == RRUN__ISOLATION__LANDLOCK;
}
