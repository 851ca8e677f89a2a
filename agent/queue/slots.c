#include "agent/queue/slots.h"

/* Stands for a device's memory if that is unknown, so that parts of it can still be added up. */
#define UNKNOWN_MEMORY_BYTES (1ULL << 40)

static const struct slots_pass none_waits;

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

static uint64_t memory_of(const struct slots *slots, unsigned device)
{
    return slots->memory[device] ? slots->memory[device] : UNKNOWN_MEMORY_BYTES;
}

/* At least a byte, so that nothing joins a device that is full. */
static uint64_t memory_wanted(const struct slots *slots, const struct claim *claim, unsigned device)
{
    const struct memory_claim *memory = &claim->memory;
    uint64_t whole = memory_of(slots, device), bytes = memory->bytes;
    if (device_set_has(slots->ignores_memory, device))
        return 1;
    if (!slots->memory[device])
        bytes = memory->source == MEMORY_DECLARED && bytes > 1 ? whole : 0;
    uint64_t part =
        (uint64_t)((unsigned __int128)whole * SMALLER(memory->millionths, 1000000) / 1000000);
    return SMALLER(LARGER(LARGER(bytes, part), 1), whole);
}

/* An empty device takes any claim, since no wait would make more room. */
static bool memory_fits(const struct slots *slots, const struct claim *claim, unsigned device,
                        uint64_t awaited_bytes)
{
    uint64_t whole = memory_of(slots, device),
             bytes = slots->memory_outside[device] + memory_wanted(slots, claim, device);
    return (!slots->shares_used[device] || slots->memory_used[device] + bytes <= whole) &&
           (!awaited_bytes || slots->memory_ahead[device] + awaited_bytes + bytes <= whole);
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

static device_set with_memory(const struct slots *slots, const struct claim *claim, device_set open,
                              const struct slots_pass *pass)
{
    for (unsigned i = 0; i < slots->device_count; i++)
        if (device_set_has(open, i) && !memory_fits(slots, claim, i, pass->memory_awaited[i]))
            open &= ~device_set_of(i);
    return open;
}

bool slots_have_memory(const struct slots *slots, const struct claim *claim)
{
    device_set fitting = with_memory(slots, claim, claim->allowed & ~claim->closed, &none_waits);
    return (unsigned)__builtin_popcountll(fitting) >= claim->gpus;
}

void slots_note_usage(struct slots *slots, struct claim *claim, unsigned device, uint64_t bytes)
{
    bytes = SMALLER(bytes, memory_of(slots, device));
    if (bytes <= claim->memory_held[device])
        return;
    slots->memory_used[device] += bytes - claim->memory_held[device];
    if (device_set_has(claim->overtook, device))
        slots->memory_ahead[device] += bytes - claim->memory_held[device];
    claim->memory_held[device] = bytes;
}

bool slots_lower_memory(struct slots *slots, struct claim *claim, uint64_t bytes)
{
    bool has_made_room = false;
    claim->memory.bytes = bytes;
    for (unsigned i = 0; i < slots->device_count; i++) {
        uint64_t kept_bytes = LARGER(memory_wanted(slots, claim, i), bytes);
        if (!device_set_has(claim->held, i) || claim->memory_held[i] <= kept_bytes)
            continue;
        uint64_t freed_bytes = claim->memory_held[i] - kept_bytes;
        slots->memory_used[i] -= freed_bytes;
        slots->memory_ahead[i] -= device_set_has(claim->overtook, i) ? freed_bytes : 0;
        claim->memory_held[i] = kept_bytes;
        has_made_room = true;
    }
    return has_made_room;
}

static void take(struct slots *slots, struct claim *claim, device_set candidates,
                 const struct slots_pass *pass)
{
    claim->overtook = 0;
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
        claim->overtook |= pass->memory_awaited[i] ? device_set_of(i) : 0;
        claim->memory_held[i] = 0;
        slots_note_usage(slots, claim, i, memory_wanted(slots, claim, i));
    }
}

/* `open` are the devices that the claim may use, and `free_now` those that could take it. One that
 * lacks memory waits for all of the others, since it is not known which will first have enough. */
static void hold_back_later_claims(const struct slots *slots, struct claim *claim, device_set open,
                                   device_set free_now, struct slots_pass *pass)
{
    unsigned lacking = claim->gpus - (unsigned)__builtin_popcountll(free_now);
    device_set full = open & ~free_now;
    if (claim->exclusive || !with_room(slots, claim, full)) {
        pass->blocked |= free_now | least_busy(slots, full, lacking);
        return;
    }
    pass->blocked |= claim->gives_way ? 0 : free_now;
    for (unsigned i = 0; i < slots->device_count; i++) {
        if (device_set_has(full, i) && !pass->memory_awaited[i]) {
            /* One byte holds nobody back, and keeps the next in line from doing so. */
            pass->memory_awaited[i] = claim->gives_way ? 1 : memory_wanted(slots, claim, i);
            claim->is_next_for_memory = true;
        }
    }
}

bool slots_try_grant(struct slots *slots, struct claim *claim, struct slots_pass *pass)
{
    pass->closed |= slots->host_taken || slots->used + slots_wanted(slots, claim) > slots->total;
    if (pass->closed)
        return false;
    device_set open = claim->allowed & ~claim->closed & ~pass->blocked;
    device_set free_now = with_memory(slots, claim, with_room(slots, claim, open), pass);
    if ((unsigned)__builtin_popcountll(free_now) < claim->gpus) {
        hold_back_later_claims(slots, claim, open, free_now, pass);
        return false;
    }
    take(slots, claim, free_now, pass);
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
    device_set usable = with_memory(&others, claim, with_room(&others, claim, open), &none_waits) |
                        (claim->exclusive ? 0 : open & theirs & ~others.devices_taken);
    if (others.host_taken || (wants_host(claim) && others.used) ||
        (unsigned)__builtin_popcountll(usable) < claim->gpus)
        return false;
    take(slots, claim, usable, &none_waits);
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
        slots->memory_used[i] -= claim->memory_held[i];
        slots->memory_ahead[i] -= device_set_has(claim->overtook, i) ? claim->memory_held[i] : 0;
        if (claim->exclusive && --slots->device_takers[i] == 0)
            slots->devices_taken &= ~device_set_of(i);
    }
}
