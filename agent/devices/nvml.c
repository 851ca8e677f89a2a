#include "agent/devices/nvml.h"

#include "agent/devices/probe.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"

#include <stdlib.h>
#include <sys/socket.h>

enum {
    REST_MS = 60000
};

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

bool nvml_ask(struct nvml *nvml, const char *topic, const char *uuid, struct strings *lines)
{
    loop_expect_off("asking NVML");
    if (clock_ms() < nvml->rests_until_ms)
        return false;
    if (nvml->fd < 0)
        nvml->fd = probe_start(PROBE_NVML, &nvml->variables);
    auto_free char *question = xformat("%s %s\n", topic, uuid);
    if (send(nvml->fd, question, strlen(question), MSG_NOSIGNAL) >= 0 &&
        probe_read_answer(nvml->fd, lines))
        return true;
    nvml_let_go(nvml);
    nvml->rests_until_ms = clock_ms() + REST_MS;
    return false;
}
