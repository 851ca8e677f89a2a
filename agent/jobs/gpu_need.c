#include "agent/jobs/gpu_need.h"

#include "agent/policy/audit.h"
#include "base/units.h"
#include "proto/ending.h"

#define CONTEXT_BYTES (1ULL << 30) /* which people leave out of what they declare */

enum {
    MARGIN_PART = 32,
    /* A test seldom lacks memory unless others hold this part of the device. Running it alone costs
     * everybody a wait, so a need that is known gets more trust. */
    CROWDED_PART = 16,
    CROWDED_PART_IF_KNOWN = 4
};

static bool may_share_measured(const struct claim *claim, const struct devices *devices)
{
    for (unsigned i = 0; claim->gpus && i < devices->list.count; i++)
        if (device_set_has(claim->allowed, i) && devices->list.items[i].shares > 1 &&
            devices->list.items[i].gauge != GAUGE_NONE)
            return true;
    return false;
}

static struct digest name_command(const char *user, const Rrun__Start *start)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, user);
    hasher_add_field(&hasher, text_of(start->program));
    for (size_t i = 0; i < start->n_arguments; i++)
        hasher_add_field(&hasher, text_of(start->arguments[i]));
    return hasher_finish(&hasher);
}

void gpu_need_expect(struct gpu_need *need, const Rrun__Start *start, struct ticket *ticket,
                     const struct devices *devices, struct peaks *peaks)
{
    static const Rrun__Placement none = RRUN__PLACEMENT__INIT;
    const Rrun__Placement *asked = start->placement ? start->placement : &none;
    struct memory_claim *memory = &ticket->claim.memory;
    uint64_t before_bytes = SMALLER(asked->gpu_memory_before_bytes, PEAK_WHOLE_DEVICE);
    need->is_learned = !start->probe && may_share_measured(&ticket->claim, devices);
    if (need->is_learned) {
        need->command = name_command(ticket->turn.user->name, start);
        uint64_t here_bytes = peaks_get(peaks, &need->command);
        before_bytes = LARGER(before_bytes, here_bytes);
    }
    *memory = (struct memory_claim){ before_bytes + before_bytes / MARGIN_PART,
                                     asked->gpu_memory_millionths,
                                     before_bytes ? MEMORY_LEARNED : MEMORY_GUESSED };
    if (asked->gpu_memory_bytes) {
        memory->bytes = asked->gpu_memory_bytes;
        memory->source = MEMORY_DECLARED;
    } else if (before_bytes == PEAK_WHOLE_DEVICE) {
        memory->source = MEMORY_LACKED;
    } else if (!before_bytes && (!need->is_learned || memory->millionths)) {
        memory->source = MEMORY_UNKNOWN;
    }
}

/* A crowded failure's peak says little. A suite runs such a test again alone. A single program
 * cannot be, so it is alone the next time. A sample can miss a peak, so a need falls slowly. */
static void learn(const struct gpu_need *need, const Rrun__Start *start, struct user *user,
                  const Rrun__Exit *exit, struct peaks *peaks)
{
    uint64_t peak_bytes = need->reading.peak_bytes, old_bytes = peaks_get(peaks, &need->command);
    bool has_passed = ending_is_clean(ending_of(exit));
    if (!has_passed && exit->gpu_memory && exit->gpu_memory->was_crowded) {
        if (!start->in_suite)
            peaks_put(peaks, &need->command, PEAK_WHOLE_DEVICE);
        return;
    }
    user_note_peak(user, peak_bytes);
    if (!need->reading.is_sampled && !old_bytes)
        return;
    uint64_t kept_bytes = old_bytes == PEAK_WHOLE_DEVICE ? 0
                          : has_passed                   ? old_bytes - old_bytes / 4
                                                         : old_bytes;
    peaks_put(peaks, &need->command, LARGER(peak_bytes, kept_bytes));
}

static void add_notes(const struct reading *reading, const Rrun__Start *start,
                      const struct ticket *ticket, const struct devices *devices,
                      struct strings *notes)
{
    const struct memory_claim *memory = &ticket->claim.memory;
    if (reading->left_bytes) {
        const char *id = devices->list.items[reading->left_on].id;
        struct quantity size = units_show_size(reading->left_bytes);
        strings_format(notes,
                       "%s of %s's memory stayed taken after the test was gone; the driver has "
                       "leaked it, or something outside the sandbox holds it",
                       size.text, id);
        audit("%s of %s's memory stayed taken after %s's %.200s", size.text, id,
              ticket->turn.user->name, ticket->name);
    }
    /* A single program's streams must stay as they would be in a bare run. */
    if (!start->in_suite || memory->source != MEMORY_DECLARED)
        return;
    if (reading->peak_bytes > CONTEXT_BYTES && reading->peak_bytes - CONTEXT_BYTES > memory->bytes)
        strings_format(notes, "it used %s of GPU memory, and declares only %s",
                       units_show_size(reading->peak_bytes).text,
                       units_show_size(memory->bytes).text);
    for (unsigned i = 0; memory->bytes > 1 && i < devices->list.count; i++) {
        const struct device *device = &devices->list.items[i];
        if (device_set_has(ticket->claim.held, i) && device->shares > 1 && !device->memory_bytes &&
            !device->ignores_memory)
            strings_format(notes,
                           "it had %s to itself, since the runner does not know its memory; set "
                           "'memory' in its [device] section",
                           device->id);
    }
}

static Rrun__GpuMemory *describe(const struct reading *reading, const struct ticket *ticket,
                                 const struct devices *devices, struct arena *arena)
{
    Rrun__GpuMemory *figures = arena_new(arena, Rrun__GpuMemory, 1);
    rrun__gpu_memory__init(figures);
    enum memory_source source = ticket->claim.memory.source;
    bool is_known = source == MEMORY_DECLARED || source == MEMORY_LEARNED;
    figures->is_measured = reading->is_sampled;
    figures->peak_bytes = reading->peak_bytes;
    figures->beside_bytes = reading->beside_bytes;
    figures->room_bytes = devices->list.items[__builtin_ctzll(reading->devices)].memory_bytes;
    figures->room_bytes -= SMALLER(figures->room_bytes, reading->outside_bytes);
    figures->left_bytes = reading->left_bytes;
    figures->was_crowded =
        ticket->had_company &&
        reading->beside_bytes >
            figures->room_bytes / (is_known ? CROWDED_PART_IF_KNOWN : CROWDED_PART);
    return figures;
}

void gpu_need_conclude(const struct gpu_need *need, const Rrun__Start *start,
                       const struct ticket *ticket, const struct devices *devices,
                       struct peaks *peaks, Rrun__Exit *exit, struct arena *arena)
{
    const struct reading *reading = &need->reading;
    if (reading->is_sampled || reading->beside_bytes)
        exit->gpu_memory = describe(reading, ticket, devices, arena);
    if (need->is_learned && reading->devices)
        learn(need, start, ticket->turn.user, exit, peaks);
    auto_strings struct strings notes = { 0 };
    add_notes(reading, start, ticket, devices, &notes);
    if (notes.count) {
        message_get_list(exit, notes, &notes);
        message_set_list(exit, notes, arena, &notes);
    }
}
