#include "agent/queue/slots.h"

static bool wants_host(const struct claim *claim)
{
    return claim->exclusive && !claim->gpus;
}

static unsigned slots_wanted(const struct slots *slots, const struct claim *claim)
{
    if (wants_host(claim) || (claim->slots > 1 && claim->slots > slots->total))
        return slots->total;
    return claim->slots ? claim->slots : 1;
}

static unsigned shares_wanted(const struct slots *slots, const struct claim *claim, unsigned device)
{
    return claim->exclusive ? slots->shares[device] : 1;
}

bool slots_can_ever_grant(const struct claim *claim)
{
    return (unsigned)__builtin_popcountll(claim->allowed) >= claim->gpus;
}

/* The `count` least busy of the candidates, or all of them if there are fewer. */
static device_set least_busy(const struct slots *slots, device_set candidates, unsigned count)
{
    device_set chosen = 0;
    for (; count && candidates; count--) {
        unsigned best = (unsigned)__builtin_ctzll(candidates);
        for (unsigned i = best + 1; i < slots->device_count; i++)
            if (device_set_has(candidates, i) && slots->shares_used[i] < slots->shares_used[best])
                best = i;
        chosen |= device_set_of(best);
        candidates &= ~chosen;
    }
    return chosen;
}

static device_set with_room(const struct slots *slots, const struct claim *claim, device_set open)
{
    device_set found = 0;
    for (unsigned i = 0; i < slots->device_count; i++)
        if (device_set_has(open & ~slots->devices_taken, i) &&
            slots->shares_used[i] + shares_wanted(slots, claim, i) <= slots->shares[i])
            found |= device_set_of(i);
    return found;
}

static void take(struct slots *slots, struct claim *claim, device_set candidates)
{
    claim->held = least_busy(slots, candidates, claim->gpus);
    claim->slots_held = slots_wanted(slots, claim);
    slots->used += claim->slots_held;
    slots->host_taken += wants_host(claim);
    slots->devices_taken |= claim->exclusive ? claim->held : 0;
    for (unsigned i = 0; i < slots->device_count; i++) {
        if (!device_set_has(claim->held, i))
            continue;
        claim->shares_held[i] = shares_wanted(slots, claim, i);
        slots->shares_used[i] += claim->shares_held[i];
        slots->device_takers[i] += claim->exclusive;
    }
}

bool slots_try_grant(struct slots *slots, struct claim *claim, struct slots_pass *pass)
{
    pass->closed |= slots->host_taken || slots->used + slots_wanted(slots, claim) > slots->total;
    if (pass->closed)
        return false;
    device_set open = claim->allowed & ~claim->closed & ~pass->blocked;
    device_set free_now = with_room(slots, claim, open);
    unsigned free_count = (unsigned)__builtin_popcountll(free_now);
    if (free_count < claim->gpus) {
        pass->blocked |= free_now | least_busy(slots, open & ~free_now, claim->gpus - free_count);
        return false;
    }
    take(slots, claim, free_now);
    return true;
}

bool slots_try_join(struct slots *slots, struct claim *claim, const struct claim *const *partners,
                    size_t partner_count, device_set blocked)
{
    struct slots others = *slots;
    device_set theirs = 0;
    for (size_t i = 0; i < partner_count; i++) {
        slots_release(&others, partners[i]);
        theirs |= partners[i]->held;
    }
    device_set open = claim->allowed & ~claim->closed & (theirs | ~blocked);
    device_set usable = with_room(&others, claim, open) |
                        (claim->exclusive ? 0 : open & theirs & ~others.devices_taken);
    if (others.host_taken || (wants_host(claim) && others.used) ||
        (unsigned)__builtin_popcountll(usable) < claim->gpus)
        return false;
    take(slots, claim, usable);
    return true;
}

void slots_release(struct slots *slots, const struct claim *claim)
{
    slots->used -= claim->slots_held;
    slots->host_taken -= wants_host(claim);
    for (unsigned i = 0; i < slots->device_count; i++) {
        if (!device_set_has(claim->held, i))
            continue;
        slots->shares_used[i] -= claim->shares_held[i];
        if (claim->exclusive && --slots->device_takers[i] == 0)
            slots->devices_taken &= ~device_set_of(i);
    }
}
