#include "controller/suite/hangs.h"

#include "controller/suite/run/trial.h"

#include <stdlib.h>

void hangs_add(struct hangs *hangs, struct stay stay)
{
    array_push(&hangs->proven, stay);
}

void hangs_hold(struct hangs *hangs, struct trial *trial, struct stay stay)
{
    array_push(&hangs->held, (struct suspect){ trial, stay });
}

bool hangs_resolve(struct hangs *hangs)
{
    if (!hangs->held.count)
        return false;
    struct suspect suspect = hangs->held.items[--hangs->held.count];
    bool is_victim = false;
    array_each(hang, &hangs->proven)
        is_victim |= hang->site == suspect.stay.site && hang->from_ms < suspect.stay.to_ms &&
                     suspect.stay.from_ms < hang->to_ms;
    trial_judge_suspect(suspect.trial, is_victim);
    return true;
}

void hangs_clear(struct hangs *hangs)
{
    free(hangs->proven.items);
    free(hangs->held.items);
    *hangs = (struct hangs){ 0 };
}
