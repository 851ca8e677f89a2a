#include "sandbox/supervise.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/units.h"
#include "sandbox/channel.h"
#include "sandbox/filter.h"
#include "sandbox/processes.h"
#include "sandbox/view/mounts.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SAMPLE_MS = 100,
    SAMPLE_DUTY = 10,
    DENIALS_NAMED_MAX = 16,
    STRAYS_NAMED_MAX = 4,
    FULL_MARGIN_BYTES = 65536
};

static bool has_namespaces(const struct supervisor *supervisor)
{
    return supervisor->spec->level == SANDBOX_FULL;
}

static void kill_all(struct supervisor *supervisor)
{
    supervisor->killing = true;
    processes_signal_all(SIGKILL, has_namespaces(supervisor));
}

static void obey(struct supervisor *supervisor, struct pollfd *channel)
{
    struct order order = { SIGKILL, ORDER_ALL };
    if (fd_receive(channel->fd, &order, sizeof order, NULL, 0) <= 0)
        channel->fd = -1; /* the agent is gone, and so the test goes too */
    if (order.target == ORDER_ALL && order.signal_number == SIGKILL)
        kill_all(supervisor);
    else if (order.target == ORDER_ALL)
        processes_signal_all(order.signal_number, has_namespaces(supervisor));
    else if (!supervisor->test_ended &&
             (order.target == ORDER_TEST || kill(-supervisor->test_pid, order.signal_number) < 0))
        kill(supervisor->test_pid, order.signal_number);
}

static void refuse_call(struct supervisor *supervisor)
{
    auto_free char *name = filter_refuse_next(supervisor->denials_fd);
    if (!name || supervisor->denied.count >= DENIALS_NAMED_MAX ||
        strings_contain(&supervisor->denied, name))
        return;
    strings_add(&supervisor->denied, name);
    report_note(supervisor->channel_fd, "the sandbox denied the system call %s", name);
}

static void note_strays(const struct supervisor *supervisor)
{
    struct processes strays;
    processes_list(&strays);
    auto_strings struct strings names = { 0 };
    array_each(pid, &strays.pids) {
        auto_free char *path = xformat("/proc/%d/comm", *pid);
        auto_free char *name = file_read_line(AT_FDCWD, path);
        if (name && names.count < STRAYS_NAMED_MAX)
            strings_add_new(&names, name);
    }
    auto_free char *listed = strings_join(&names, ", ");
    if (names.count)
        report_note(supervisor->channel_fd,
                    "killed %zu stray process%s that the test left running: %s", strays.pids.count,
                    strays.pids.count == 1 ? "" : "es", listed);
    free(strays.pids.items);
}

static void note_full_scratch(const struct supervisor *supervisor, const char *what_happened)
{
    report_note(supervisor->channel_fd,
                "the test %s its scratch space of %s; --scratch sets the size", what_happened,
                units_show_size(supervisor->spec->limits.scratch_bytes).text);
}

static void on_test_ended(struct supervisor *supervisor, int status)
{
    supervisor->test_ended = true;
    struct report report = { .kind = REPORT_EXITED,
                             .value = status,
                             .duration_us = clock_us() - supervisor->started_us };
    report_send(supervisor->channel_fd, &report, -1);
    struct statvfs space;
    if (!supervisor->scratch_on_disk && supervisor->spec->limits.scratch_bytes &&
        fstatvfs(supervisor->scratch_fd, &space) == 0 &&
        space.f_bfree * space.f_frsize < FULL_MARGIN_BYTES)
        note_full_scratch(supervisor, "filled");
}

/* Gives false once no child is left. */
static bool reap(struct supervisor *supervisor)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0)
        if (pid == supervisor->test_pid && !WIFSTOPPED(status))
            on_test_ended(supervisor, status);
    if (pid < 0)
        return false;
    if (supervisor->test_ended && !supervisor->killing)
        note_strays(supervisor);
    /* Again each time: without a pid namespace, a process can fork between the list and the kill.
     */
    if (supervisor->test_ended || supervisor->killing)
        kill_all(supervisor);
    return true;
}

static bool samples_memory(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.memory_bytes && !supervisor->in_cgroup;
}

static bool samples_processes(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.processes && !has_namespaces(supervisor);
}

static bool samples_scratch(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.scratch_bytes && supervisor->scratch_on_disk;
}

static bool is_over_a_limit(const struct supervisor *supervisor, const struct processes *processes)
{
    const struct sandbox_limits *limits = &supervisor->spec->limits;
    if (samples_memory(supervisor) &&
        processes_memory_bytes(processes, limits->memory_bytes) > limits->memory_bytes)
        report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_OUT_OF_MEMORY }, -1);
    else if (samples_processes(supervisor) && processes->pids.count > limits->processes)
        report_note(supervisor->channel_fd,
                    "the test was killed for having over %" PRIu64
                    " processes; --processes sets the limit",
                    limits->processes);
    else if (samples_scratch(supervisor) &&
             folder_usage_bytes(supervisor->scratch_fd) > limits->scratch_bytes)
        note_full_scratch(supervisor, "was killed for outgrowing");
    else
        return false;
    return true;
}

/* Gives the time of the next sample. Sampling takes at most a tenth of a core. */
static uint64_t sample(struct supervisor *supervisor)
{
    uint64_t began_ms = clock_ms();
    struct processes processes;
    processes_list(&processes);
    if (supervisor->killing || is_over_a_limit(supervisor, &processes))
        kill_all(supervisor);
    free(processes.pids.items);
    return began_ms + LARGER(SAMPLE_MS, (clock_ms() - began_ms) * SAMPLE_DUTY);
}

void supervise(struct supervisor *supervisor)
{
    int children_fd = supervisor->children_fd;
    auto_close int written_fd =
        folder_open(supervisor->scratch_fd, has_namespaces(supervisor) ? "upper" : "root");
    report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_STARTED }, written_fd);

    struct pollfd waits[] = { { supervisor->channel_fd, POLLIN, 0 },
                              { supervisor->denials_fd, POLLIN, 0 },
                              { children_fd, POLLIN, 0 } };
    bool samples =
        samples_memory(supervisor) || samples_processes(supervisor) || samples_scratch(supervisor);
    uint64_t next_sample_ms = clock_ms() + SAMPLE_MS;
    do {
        uint64_t now_ms = clock_ms();
        if (samples && now_ms >= next_sample_ms)
            next_sample_ms = sample(supervisor);
        if (poll(waits, COUNT_OF(waits), samples ? (int)(next_sample_ms - now_ms) : -1) <= 0)
            continue;
        if (waits[0].revents)
            obey(supervisor, &waits[0]);
        if (waits[1].revents & POLLIN)
            refuse_call(supervisor);
        struct signalfd_siginfo ignored;
        if (waits[2].revents && read(children_fd, &ignored, sizeof ignored) < 0)
            continue;
    } while (reap(supervisor));

    /* A cgroup can be removed only after its init has exited. Otherwise this is said first, so
     * that the share is free without waiting for the kernel's teardown. */
    if (supervisor->in_cgroup)
        return;
    bool reusable = supervisor->network_fd >= 0 && namespace_network_is_unused();
    report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_GONE },
                reusable ? supervisor->network_fd : -1);
}
