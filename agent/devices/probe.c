#include "agent/devices/probe.h"

#include "base/fd.h"
#include "base/process.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ANSWER_TIMEOUT_MS = 10000, /* without persistence mode, NVML's first answer takes seconds */
    ANSWER_MAX_BYTES = 128 * 1024,
    READ_BYTES = 4096
};

#define EMBED(name)                                                                                \
    extern const char name##_probe_start[], name##_probe_end[];                                    \
    __asm__(".pushsection .rodata\n" #name "_probe_start: .incbin \"" PROBE_FOLDER "/" #name       \
            "-probe\"\n" #name "_probe_end:\n.popsection")

EMBED(nvml);
EMBED(opencl);

static const struct program {
    const char *start, *end, *argv[3];
} programs[] = {
    [PROBE_NVML] = { nvml_probe_start, nvml_probe_end, { "rrun-nvml" } },
    [PROBE_OPENCL] = { opencl_probe_start, opencl_probe_end, { "rrun-opencl", "end" } },
};

int probe_start(enum probe probe, const struct strings *variables)
{
    const struct program *program = &programs[probe];
    int ends[2];
    auto_close int program_fd =
        fd_from_memory(program->argv[0], program->start, (size_t)(program->end - program->start));
    if (program_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    auto_free char *path = xformat("/proc/%d/fd/%d", getpid(), program_fd);
    (void)process_spawn_as(path, program->argv, strings_list(variables),
                           (int[]){ ends[1], ends[1], -1 });
    close(ends[1]);
    return ends[0];
}

bool probe_read_answer(int fd, struct strings *lines)
{
    auto_buffer struct buffer answer = { 0 };
    buffer_add_text(&answer, "\n");
    while (!string_ends_with(answer.data, "\nend\n")) {
        if (fd < 0 || answer.size > ANSWER_MAX_BYTES ||
            TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, ANSWER_TIMEOUT_MS)) != 1)
            return false;
        ssize_t got = read(fd, buffer_reserve(&answer, READ_BYTES), READ_BYTES);
        if (got <= 0)
            return false;
        buffer_commit(&answer, (size_t)got);
    }
    answer.data[answer.size - strlen("end\n")] = 0;
    strings_split(lines, answer.data, "\n");
    return true;
}
