#include "sandbox/crash/breakpoint.h"

#include "base/strings.h"
#include "sandbox/crash/maps.h"
#include "sandbox/crash/registers.h"
#include "sandbox/processes.h"

#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>

enum {
    MAPPING_MAX_BYTES = 256 * 1024 * 1024
};

/* Whether its code has the name of the line, and so does not read the file just for its size in
 * memory or the like. Only 8 bytes are looked for, since a compiler may put the name into
 * instructions in pieces. */
static bool looks_for_tracers(pid_t tid, const struct maps *maps)
{
    const char *searched = "";
    array_each(code, &maps->list) {
        if (!code->executable || code->path[0] != '/' || string_is(code->path, searched))
            continue;
        searched = code->path;
        array_each(part, &maps->list)
            if (string_is(part->path, searched) && !part->writable &&
                memory_find(tid, part->start, part->end, "TracerPi", 8))
                return true;
    }
    return false;
}

/* If the test has just read /proc/self/status, the TracerPid line still lies in the buffer that it
 * was read into. That tells this breakpoint from one that it would have had anyway. Copies of the
 * line alone do not count: they outlive the buffer, even as vector registers saved on a stack. */
static bool has_tracer_line(pid_t tid, const struct maps *maps, bool wipes)
{
    auto_free char *line = xformat("TracerPid:\t%d\nUid:", getpid());
    bool found = false;
    array_each(mapping, &maps->list) {
        if (!mapping->writable || mapping->path[0] == '/' ||
            mapping->end - mapping->start > MAPPING_MAX_BYTES)
            continue;
        for (uint64_t at = mapping->start;
             (at = memory_find(tid, at, mapping->end, line, strlen(line))); at++)
            found |= !wipes || ptrace(PTRACE_POKEDATA, tid, at, 0L) == 0;
    }
    return found;
}

/* arm64 has one instruction for breakpoints and for traps that code never goes on from, such as
 * __builtin_trap(). Debuggers skip only the kind that __builtin_debugtrap() makes. */
static bool is_instruction(pid_t tid, const siginfo_t *info)
{
#ifdef __aarch64__
    uint32_t instruction, debug_trap = 0xd43e0000;
    return info->si_code == TRAP_BRKPT &&
           memory_read(tid, (uintptr_t)info->si_addr, &instruction, sizeof instruction) &&
           instruction == debug_trap;
#else
    (void)tid;
    return info->si_code == SI_KERNEL;
#endif
}

bool breakpoint_skip_if_for_tracer(pid_t tid, const siginfo_t *info)
{
    bool is_raised = info->si_code <= 0;
    if (info->si_signo != SIGTRAP ||
        (is_raised ? info->si_pid != thread_owner(tid) : !is_instruction(tid, info)))
        return false;
    auto_maps struct maps maps = { 0 };
    maps_read(tid, &maps);
    /* The line is wiped, so that it excuses one breakpoint only. */
    if (!has_tracer_line(tid, &maps, false) || !looks_for_tracers(tid, &maps) ||
        !has_tracer_line(tid, &maps, true))
        return false;
    if (!is_raised)
        registers_skip_breakpoint(tid);
    return true;
}
