#include "controller/suite/hangs.h"

#include "controller/suite/run/trial.h"

#include <stdlib.h>

struct neighbour {
    struct trial *trial;
    const struct site *site;
    uint64_t last_number; /* of the occupants that had entered when it failed */
    size_t waits_for;
};

struct suspect {
    struct trial *trial;
    struct stay stay;
};

void hangs_enter(struct hangs *hangs, struct occupant *occupant, const struct site *site)
{
    *occupant = (struct occupant){ site, ++hangs->last_number };
    LIST_INSERT_HEAD(&hangs->occupants, occupant, in_hangs);
}

void hangs_leave(struct hangs *hangs, struct occupant *occupant, bool hung)
{
    LIST_REMOVE(occupant, in_hangs);
    size_t kept = 0;
    array_each(neighbour, &hangs->neighbours) {
        bool met = neighbour->site == occupant->site && occupant->number <= neighbour->last_number;
        if (met && (hung || --neighbour->waits_for == 0))
            trial_judge_neighbour(neighbour->trial, hung);
        else
            hangs->neighbours.items[kept++] = *neighbour;
    }
    hangs->neighbours.count = kept;
}

bool hangs_hold_neighbour(struct hangs *hangs, struct trial *trial, const struct site *site)
{
    struct neighbour neighbour = { trial, site, hangs->last_number };
    const struct occupant *occupant;
    LIST_FOREACH(occupant, &hangs->occupants, in_hangs)
        neighbour.waits_for += occupant->site == site;
    if (neighbour.waits_for)
        array_push(&hangs->neighbours, neighbour);
    return neighbour.waits_for > 0;
}

void hangs_prove(struct hangs *hangs, struct stay stay)
{
    array_push(&hangs->proven, stay);
}

void hangs_hold_suspect(struct hangs *hangs, struct trial *trial, struct stay stay)
{
    array_push(&hangs->suspects, (struct suspect){ trial, stay });
}

bool hangs_resolve(struct hangs *hangs)
{
    if (!hangs->suspects.count)
        return false;
    struct suspect suspect = hangs->suspects.items[--hangs->suspects.count];
    bool is_victim = false;
    array_each(hang, &hangs->proven)
        is_victim |= hang->site == suspect.stay.site && hang->from_ms < suspect.stay.to_ms &&
                     suspect.stay.from_ms < hang->to_ms;
    trial_judge_suspect(suspect.trial, is_victim);
    return true;
}

void hangs_clear(struct hangs *hangs)
{
    free(hangs->neighbours.items);
    free(hangs->proven.items);
    free(hangs->suspects.items);
    *hangs = (struct hangs){ 0 };
}
