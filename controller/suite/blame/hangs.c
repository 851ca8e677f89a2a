#include "controller/suite/blame/hangs.h"

#include <stdlib.h>

struct occupant {
    const void *job;
    const struct site *site;
    uint64_t number;
};

struct neighbour {
    struct past *past;
    uint64_t last_number; /* of the occupants that had entered when it failed */
    size_t waits_for;
};

void hangs_enter(struct hangs *hangs, const void *job, const struct site *site)
{
    array_push(&hangs->occupants, (struct occupant){ job, site, ++hangs->last_number });
}

static struct occupant take_occupant(struct hangs *hangs, const void *job)
{
    struct occupant *found = hangs->occupants.items;
    while (found->job != job)
        found++;
    struct occupant occupant = *found;
    *found = hangs->occupants.items[--hangs->occupants.count];
    return occupant;
}

void hangs_leave(struct hangs *hangs, const void *job, bool hung, struct releases *out)
{
    struct occupant occupant = take_occupant(hangs, job);
    size_t kept = 0;
    array_each(neighbour, &hangs->neighbours) {
        bool met = neighbour->past->last.time.site == occupant.site &&
                   occupant.number <= neighbour->last_number;
        if (met && (hung || --neighbour->waits_for == 0))
            array_push(out, (struct release){ neighbour->past, hung });
        else
            hangs->neighbours.items[kept++] = *neighbour;
    }
    hangs->neighbours.count = kept;
}

bool hangs_hold_neighbour(struct hangs *hangs, struct past *past)
{
    struct neighbour neighbour = { past, hangs->last_number };
    array_each(occupant, &hangs->occupants)
        neighbour.waits_for += occupant->site == past->last.time.site;
    if (neighbour.waits_for)
        array_push(&hangs->neighbours, neighbour);
    return neighbour.waits_for > 0;
}

void hangs_release_neighbours(struct hangs *hangs, struct releases *out)
{
    array_each(neighbour, &hangs->neighbours)
        array_push(out, (struct release){ neighbour->past });
    hangs->neighbours.count = 0;
}

void hangs_prove(struct hangs *hangs, struct device_time time)
{
    array_push(&hangs->proven, time);
}

void hangs_hold_suspect(struct hangs *hangs, struct past *past)
{
    array_push(&hangs->suspects, past);
}

bool hangs_has_suspects(const struct hangs *hangs)
{
    return hangs->suspects.count > 0;
}

struct release hangs_resolve(struct hangs *hangs)
{
    if (!hangs->suspects.count)
        return (struct release){ 0 };
    struct release suspect = { hangs->suspects.items[--hangs->suspects.count] };
    struct device_time time = suspect.past->shared;
    array_each(hang, &hangs->proven)
        suspect.is_victim |=
            hang->site == time.site && hang->from_ms < time.to_ms && time.from_ms < hang->to_ms;
    return suspect;
}

void hangs_clear(struct hangs *hangs)
{
    free(hangs->occupants.items);
    free(hangs->neighbours.items);
    free(hangs->proven.items);
    free(hangs->suspects.items);
}
