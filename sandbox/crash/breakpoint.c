#include "sandbox/crash/breakpoint.h"

#include "base/files.h"
#include "sandbox/crash/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 1024 * 1024,
    MAPPING_MAX_BYTES = 256 * CHUNK_BYTES
};

/* Gives the first address from `start` on that holds the text, or 0. */
static uint64_t search(pid_t tid, uint64_t start, uint64_t end, const char *text)
{
    uint64_t address = 0;
    for (; start < end && !address; start += CHUNK_BYTES) {
        struct memory_copy chunk =
            memory_copy(tid, start, SMALLER(end - start, CHUNK_BYTES + strlen(text)));
        const char *found = memmem(chunk.bytes, chunk.size, text, strlen(text));
        address = found ? start + (uint64_t)(found - chunk.bytes) : 0;
        free(chunk.bytes);
    }
    return address;
}

static bool has_doctest(pid_t tid, const struct maps *maps)
{
    auto_free char *link = xformat("/proc/%d/exe", tid), *program = file_read_link(AT_FDCWD, link);
    array_each(mapping, &maps->list)
        if (string_is(mapping->path, program) && !mapping->writable &&
            search(tid, mapping->start, mapping->end, "[doctest] "))
            return true;
    return false;
}

/* If doctest has just read /proc/self/status, the TracerPid line still lies in freed memory. That
 * tells its breakpoint from one of the test's own. The line is wiped, so that it excuses one
 * breakpoint only. */
static bool wipe_tracer_line(pid_t tid, const struct maps *maps)
{
    auto_free char *line = xformat("\nTracerPid:\t%d\n", getpid());
    bool wiped = false;
    array_each(mapping, &maps->list) {
        if (!mapping->writable || mapping->path[0] == '/' ||
            mapping->end - mapping->start > MAPPING_MAX_BYTES)
            continue;
        for (uint64_t at = mapping->start; (at = search(tid, at, mapping->end, line)); at++)
            wiped |= ptrace(PTRACE_POKEDATA, tid, at, 0L) == 0;
    }
    return wiped;
}

bool breakpoint_is_for_tracer(pid_t tid, const siginfo_t *info)
{
    if (info->si_signo != SIGTRAP || info->si_code != SI_KERNEL)
        return false;
    auto_maps struct maps maps = { 0 };
    maps_read(tid, &maps);
    return has_doctest(tid, &maps) && wipe_tracer_line(tid, &maps);
}
