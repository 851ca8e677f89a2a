/* What an agent is told of its GPUs. */
#include "../fuzz.h"

#include "agent/devices/nvidia.h"
#include "agent/devices/usage.h"
#include "agent/jobs/peaks.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct input *answer;
static int helper_fd = -1;

/* The linker's --wrap gives these names. */
__typeof__(process_spawn_as) __real_process_spawn_as, __wrap_process_spawn_as; /* NOLINT */

pid_t __wrap_process_spawn_as(const char *path, const char *const *argv, /* NOLINT */
                              const char *const *environment, const int fds[3])
{
    if (!answer || !string_is(argv[0], "rrun-nvml"))
        return __real_process_spawn_as(path, argv, environment, fds);
    fd_close(&helper_fd);
    helper_fd = fcntl(fds[1], F_DUPFD_CLOEXEC, 0);
    require(send(helper_fd, answer->text, answer->size, MSG_DONTWAIT) >= 0 &&
            shutdown(helper_fd, SHUT_WR) == 0);
    return 0;
}

#define INSTANCE "proc/driver/nvidia/capabilities/gpu0/mig/gi1/ci0"

/* The second time, the answer comes from the file that the first has left. */
static void describe_card(const struct agent_config *config)
{
    char id[] = "gpu0", uuid[] = "GPU-0", pci[] = "0000:03:00.0";
    require(folder_make(AT_FDCWD, INSTANCE, 0700) == 0);
    (void)unlink("nvml-1");
    for (int i = 0; i < 2; i++) {
        struct device card = device_copy(&(struct device){ .id = id, .uuid = uuid, .pci = pci });
        strings_format(&card.nodes, "%s/%s", scratch,
                       input_save((struct input){ "", 0 }, "nvidia0"));
        struct devices devices = { 0 };
        devices_add(&devices, card);
        struct nvml_facts *facts = nvml_facts_new(config, scratch, false);
        nvidia_complete(scratch, facts, &devices);
        nvml_facts_free(facts);
        require(devices.list.count == 1);
        devices_clear(&devices);
    }
}

static void read_usage(const struct agent_config *config)
{
    char uuid[] = "GPU-0";
    struct gpu_usage usage = usage_of(&(struct device){ .gauge = GAUGE_NVML, .uuid = uuid });
    array_push(&usage.holders, (struct holder){ getppid() });
    struct nvml *nvml = nvml_new(config);
    usage_read(&usage, "", nvml);
    nvml_free(nvml);
    usage_clear(&usage);
}

static void read_peaks(struct input input)
{
    input_save(input, "gpu-peaks-1");
    struct peaks *peaks = peaks_new(scratch);
    struct digest command = { 0 };
    require(peaks_get(peaks, &command) <= PEAK_WHOLE_DEVICE);
    peaks_put(peaks, &command, 1);
    require(peaks_get(peaks, &command) == 1024 * 1024);
    peaks_free(peaks);
}

/* The input is the NVML helper's answer to each question, and the file of commands' peaks. */
FUZZ_TARGET(agent_gpus)
{
    struct agent_config config = { .discover = scratch };
    answer = &input;
    describe_card(&config);
    read_usage(&config);
    answer = NULL;
    read_peaks(input);
}
