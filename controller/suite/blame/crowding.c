#include "controller/suite/blame/crowding.h"

enum {
    CROWDED_PART_IF_KNOWN = 4, /* as on the runner */
    UNUSABLE_PART = 64         /* an allocation fails somewhat before a device is full */
};

struct memory_facts memory_facts_of(const Rrun__Exit *exit, bool names_shortage, bool is_known)
{
    const Rrun__GpuMemory *memory = exit->gpu_memory;
    if (!memory)
        return (struct memory_facts){ names_shortage };
    bool had_room = is_known && memory->beside_bytes <= memory->room_bytes / CROWDED_PART_IF_KNOWN;
    return (struct memory_facts){ names_shortage, memory->was_crowded && !had_room,
                                  memory->peak_bytes, memory->beside_bytes, memory->room_bytes };
}

enum crowding crowding_of(const struct attempt_facts *attempt)
{
    const struct memory_facts *memory = &attempt->memory;
    enum status status = attempt->status;
    bool has_failed = status == STATUS_FAIL || status == STATUS_CRASH;
    if (!attempt->had_company || !attempt->time.site->device || attempt->disturbed)
        return CROWDING_NONE;
    /* Its own peak shows that measuring works there, and so that the others did hold nothing. */
    bool had_all = memory->peak_bytes && !memory->beside_bytes;
    /* A skip or an expected failure for want of memory would hide what the test does. */
    if (memory->names_shortage && !had_all &&
        (has_failed || status == STATUS_SKIP || status == STATUS_XFAIL))
        return CROWDING_NAMED;
    return has_failed && memory->was_crowded && !attempt->expected_to_fail ? CROWDING_POSSIBLE
                                                                           : CROWDING_NONE;
}

bool crowding_is_proven(const struct attempt_facts *crowded, const struct attempt_facts *alone)
{
    uint64_t room_bytes = crowded->memory.room_bytes - crowded->memory.room_bytes / UNUSABLE_PART;
    /* In a batch, the memory that ran out may have been held by earlier cases. */
    uint64_t peak_bytes = LARGER(alone->memory.peak_bytes,
                                 crowded->memory.names_shortage ? crowded->memory.peak_bytes : 0);
    return room_bytes &&
           peak_bytes > room_bytes - SMALLER(room_bytes, crowded->memory.beside_bytes);
}

bool crowding_is_measured(const struct attempt_facts *crowded, const struct attempt_facts *alone)
{
    return crowded->memory.peak_bytes && alone->memory.peak_bytes;
}
