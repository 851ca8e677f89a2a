#include "controller/dispatch/start.h"

#include "base/digest.h"
#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

uint64_t start_caller_of(pid_t pid)
{
    static uint64_t machine;
    if (!machine) {
        auto_free char *boot = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id"),
                       *pids = file_read_link(AT_FDCWD, "/proc/self/ns/pid"),
                       *both = xformat("%s %s", boot ? boot : "", pids ? pids : "");
        memcpy(&machine, digest_of(both, strlen(both)).bytes, sizeof machine);
    }
    return machine + (uint64_t)pid;
}

static bool is_able(const struct standing *runner, const char *ability)
{
    return message_list_has(runner->sites.host->hello, abilities, ability);
}

/* Whether the job declares memory that the runner would not set aside for it. */
static bool is_too_old_to_pack(const struct placement *wanted, const struct standing *runner,
                               struct fit fit)
{
    bool may_share = false;
    if (wanted->gpu_memory_bytes <= 1 && !wanted->gpu_millionths)
        return false;
    for (size_t i = 0; i < runner->sites.device_count; i++)
        may_share |= (fit.devices >> i & 1) && runner->sites.devices[i].shares > 1;
    return may_share && !wanted->exclusive && !is_able(runner, "gpu-memory");
}

void start_place(Rrun__Start *start, const struct placement *wanted, const struct standing *runner,
                 struct fit fit, struct arena *arena)
{
    const struct sites *sites = &runner->sites;
    Rrun__Placement *placement = start->placement = arena_new(arena, Rrun__Placement, 1);
    rrun__placement__init(placement);
    placement->gpus = fit.gpus;
    /* An older agent can keep a job apart, or its memory free, only by giving it the device. */
    placement->exclusive =
        wanted->exclusive ||
        (wanted->gpu_memory_bytes > 1 && is_too_old_to_pack(wanted, runner, fit)) ||
        (start->n_apart && !is_able(runner, ABILITY_APART));
    if (fit.gpus) {
        placement->gpu_memory_bytes = wanted->gpu_memory_bytes;
        placement->gpu_memory_millionths = wanted->gpu_millionths;
    }
    placement->slots = fit.slots > 1 ? fit.slots : 0;
    placement->devices = arena_new(arena, ProtobufCBinaryData, sites->device_count);
    for (size_t i = 0; i < sites->device_count; i++)
        if (fit.devices >> i & 1)
            placement->devices[placement->n_devices++] = bytes_of(sites->devices[i].device);
    start->host_name = bytes_of(runner->name);
    start->tells_of_slow_reader = true;
    start->caller = start_caller_of(getpid());
}

/* A replay keeps its level on the host that recorded it, if that can be had there. */
void start_choose_level(Rrun__Start *start, const struct placement *wanted,
                        const struct standing *runner, const struct link_settings *host)
{
    bool can_be_had = start->isolation != RRUN__ISOLATION__FULL ||
                      !runner->sites.host->hello->isolation_fault.len;
    bool is_kept = can_be_had && string_is(wanted->recorded_on, runner->name);
    if (host->has_own_level && !is_kept)
        start->isolation = (Rrun__Isolation)host->level;
}

void start_note_old_agent(const Rrun__Start *start, const struct placement *wanted,
                          const struct standing *runner, struct fit fit, struct strings *notes)
{
    if (fit.slots > 1 && !is_able(runner, "slots"))
        strings_format(notes, "it held one slot and not %u, as the runner's agent is too old",
                       fit.slots);
    if (start->jit_cache && !is_able(runner, ABILITY_JIT_CACHE))
        strings_add_new(notes, "it ran without --jit-cache: the runner's agent is too old");
    if (start->core && !is_able(runner, ABILITY_CORE))
        strings_add_new(notes, "it ran without --core: the runner's agent is too old");
    if (is_too_old_to_pack(wanted, runner, fit))
        strings_format(notes, "%s, as the runner's agent is too old to count GPU memory",
                       start->placement->exclusive ? "it had its device to itself"
                                                   : "it held one share, whatever its slots");
}
