#include "agent/queue/slots.h"

static bool wants_host(const struct claim *claim)
{
    return claim->exclusive && !claim->gpus;
}

static unsigned slots_wanted(const struct slots *slots, const struct claim *claim)
{
    return wants_host(claim) ? slots->total : 1;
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

bool slots_try_grant(struct slots *slots, struct claim *claim, struct slots_pass *pass)
{
    pass->closed |= slots->host_taken || slots->used + slots_wanted(slots, claim) > slots->total;
    if (pass->closed)
        return false;
    device_set open = claim->allowed & ~claim->closed & ~pass->blocked, free_now = 0;
    for (unsigned i = 0; i < slots->device_count; i++)
        if (device_set_has(open & ~slots->devices_taken, i) &&
            slots->shares_used[i] + shares_wanted(slots, claim, i) <= slots->shares[i])
            free_now |= device_set_of(i);
    unsigned free_count = (unsigned)__builtin_popcountll(free_now);
    if (free_count < claim->gpus) {
        pass->blocked |= free_now | least_busy(slots, open & ~free_now, claim->gpus - free_count);
        return false;
    }

    claim->held = least_busy(slots, free_now, claim->gpus);
    slots->used += slots_wanted(slots, claim);
    slots->host_taken = wants_host(claim);
    slots->devices_taken |= claim->exclusive ? claim->held : 0;
    for (unsigned i = 0; i < slots->device_count; i++)
        if (device_set_has(claim->held, i))
            slots->shares_used[i] += shares_wanted(slots, claim, i);
    return true;
}

void slots_release(struct slots *slots, const struct claim *claim)
{
    slots->used -= wants_host(claim) ? slots->used : 1;
    slots->host_taken = false;
    slots->devices_taken &= ~claim->held;
    for (unsigned i = 0; i < slots->device_count; i++)
        if (device_set_has(claim->held, i))
            slots->shares_used[i] -= claim->exclusive ? slots->shares_used[i] : 1;
}
