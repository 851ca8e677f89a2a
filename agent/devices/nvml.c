#include "agent/devices/nvml.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/process.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ANSWER_TIMEOUT_MS = 10000, /* without persistence mode, the first answer takes seconds */
    ANSWER_MAX_BYTES = 128 * 1024,
    READ_BYTES = 4096,
    REST_MS = 60000
};

extern const char nvml_probe_start[], nvml_probe_end[];
__asm__(".pushsection .rodata\n"
        "nvml_probe_start: .incbin \"" PROBE_PATH "\"\n"
        "nvml_probe_end:\n"
        ".popsection");

struct nvml {
    struct strings variables;
    int fd; /* the helper's input and output, or -1 */
    uint64_t rests_until_ms;
};

struct nvml *nvml_new(const struct agent_config *config)
{
    struct nvml *nvml = xalloc(sizeof *nvml);
    nvml->fd = -1;
    auto_strings struct strings folders = { 0 };
    agent_config_list_library_folders(config, &folders);
    const char *own = getenv("LD_LIBRARY_PATH");
    strings_split(&folders, own ? own : "", ":");
    strings_add(&folders, NVIDIA_CONTAINER_LIBRARIES);
    auto_free char *search_path = strings_join(&folders, ":");
    strings_format(&nvml->variables, "LD_LIBRARY_PATH=%s", search_path);
    array_each(variable, &config->environment.variables)
        if (!string_is(text_of((*variable)->name), "LD_LIBRARY_PATH"))
            strings_format(&nvml->variables, "%s=%s", text_of((*variable)->name),
                           text_of((*variable)->value));
    return nvml;
}

void nvml_let_go(struct nvml *nvml)
{
    fd_close(&nvml->fd);
}

void nvml_free(struct nvml *nvml)
{
    if (!nvml)
        return;
    nvml_let_go(nvml);
    strings_clear(&nvml->variables);
    free(nvml);
}

/* The agent reaps it with its other children. */
static void start_helper(struct nvml *nvml)
{
    int ends[2];
    auto_close int probe_fd =
        fd_from_memory("nvml-probe", nvml_probe_start, (size_t)(nvml_probe_end - nvml_probe_start));
    if (probe_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    auto_free char *path = xformat("/proc/%d/fd/%d", getpid(), probe_fd);
    (void)process_spawn_as(path, (const char *[]){ "rrun-nvml", NULL },
                           strings_list(&nvml->variables), (int[]){ ends[1], ends[1], -1 });
    close(ends[1]);
    nvml->fd = ends[0];
}

static bool read_answer(int fd, struct buffer *answer)
{
    buffer_add_text(answer, "\n");
    while (!string_ends_with(answer->data, "\nend\n")) {
        if (answer->size > ANSWER_MAX_BYTES ||
            TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, ANSWER_TIMEOUT_MS)) != 1)
            return false;
        ssize_t got = read(fd, buffer_reserve(answer, READ_BYTES), READ_BYTES);
        if (got <= 0)
            return false;
        buffer_commit(answer, (size_t)got);
    }
    return true;
}

bool nvml_ask(struct nvml *nvml, const char *topic, const char *uuid, struct strings *lines)
{
    loop_expect_off("asking NVML");
    if (clock_ms() < nvml->rests_until_ms)
        return false;
    if (nvml->fd < 0)
        start_helper(nvml);
    auto_free char *question = xformat("%s %s\n", topic, uuid);
    auto_buffer struct buffer answer = { 0 };
    if (send(nvml->fd, question, strlen(question), MSG_NOSIGNAL) < 0 ||
        !read_answer(nvml->fd, &answer)) {
        nvml_let_go(nvml);
        nvml->rests_until_ms = clock_ms() + REST_MS;
        return false;
    }
    answer.data[answer.size - strlen("end\n")] = 0;
    strings_split(lines, answer.data, "\n");
    return true;
}
