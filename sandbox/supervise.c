#include "sandbox/supervise.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/units.h"
#include "sandbox/cgroup.h"
#include "sandbox/channel.h"
#include "sandbox/crash/describe.h"
#include "sandbox/filter.h"
#include "sandbox/processes.h"
#include "sandbox/scratch.h"
#include "sandbox/view/rename.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SAMPLE_MS = 100,
    SAMPLE_DUTY = 10,
    KILL_AGAIN_MS = 1000,
    REAPS_IN_A_ROW = 256,
    DENIALS_NAMED_MAX = 16,
    FULL_MARGIN_BYTES = 65536
};

static bool has_namespaces(const struct supervisor *supervisor)
{
    return supervisor->spec->level == SANDBOX_FULL;
}

static void kill_all(struct supervisor *supervisor)
{
    supervisor->killing = supervisor->tracer.ending = true;
    supervisor->next_kill_ms = clock_ms() + KILL_AGAIN_MS;
    processes_signal_all(SIGKILL, has_namespaces(supervisor));
}

static void cut_short(struct supervisor *supervisor)
{
    supervisor->cut_short |= !supervisor->test_ended && !supervisor->timed_out;
    kill_all(supervisor);
}

static bool is_traced(const struct supervisor *supervisor)
{
    return !supervisor->spec->no_evidence && !supervisor->untraced;
}

static void obey(struct supervisor *supervisor, struct pollfd *channel)
{
    struct init_order order = { SIGKILL, ORDER_ALL };
    if (fd_receive(channel->fd, &order, sizeof order, NULL, 0) <= 0)
        channel->fd = -1; /* the agent is gone, and so the test goes too */
    if (order.target == ORDER_ALL) {
        cut_short(supervisor);
    } else if (order.target == ORDER_ALL_LATE && !supervisor->test_ended) {
        supervisor->timed_out = true;
        if (is_traced(supervisor) && !supervisor->killing)
            tracer_on_timeout(&supervisor->tracer);
        processes_signal_all(order.signal_number, has_namespaces(supervisor));
    } else if (!supervisor->test_ended && (order.target == ORDER_TEST ||
                                           kill(-supervisor->test_pid, order.signal_number) < 0)) {
        kill(supervisor->test_pid, order.signal_number);
    }
}

static void note_denial(struct supervisor *supervisor, const struct held_call *call)
{
    auto_free char *name = filter_name_call(call);
    if (supervisor->denied.count >= DENIALS_NAMED_MAX || strings_contain(&supervisor->denied, name))
        return;
    strings_add(&supervisor->denied, name);
    struct report report = { .kind = REPORT_DENIED };
    snprintf(report.text, sizeof report.text, "%s", name);
    report_send(supervisor->channel_fd, &report, -1);
}

static void answer_call(struct supervisor *supervisor, const struct held_call *call)
{
    if (paths_take_call(supervisor->paths, call) ||
        guard_answer(&supervisor->confinement.guard, &supervisor->tracer.detours,
                     supervisor->calls_fd, supervisor->channel_fd, call))
        return;
    if (call->kind == CALL_DENIED)
        note_denial(supervisor, call);
    else
        tracer_on_call(&supervisor->tracer, call);
    struct error err;
    if (call->kind == CALL_RENAME && has_namespaces(supervisor) &&
        rename_prepare(call, supervisor->scratch_fd, &err) < 0) {
        report_error(supervisor->channel_fd, &err);
        cut_short(supervisor);
    }
    filter_answer(supervisor->calls_fd, call);
}

static void answer_waiting_calls(struct supervisor *supervisor)
{
    struct held_calls calls = { 0 };
    paths_take_answers(supervisor->paths, &calls);
    array_each(call, &calls.list)
        answer_call(supervisor, call);
    free(calls.list.items);
}

static void note_full_scratch(const struct supervisor *supervisor, const char *what_happened)
{
    report_note(supervisor->channel_fd,
                "the test %s its scratch space of %s; --scratch sets the size", what_happened,
                units_show_size(supervisor->spec->limits.scratch_bytes).text);
}

static bool scratch_is_full(const struct supervisor *supervisor)
{
    struct statvfs space;
    return fstatvfs(supervisor->scratch_fd, &space) == 0 && space.f_blocks &&
           (space.f_bavail * space.f_frsize < FULL_MARGIN_BYTES ||
            (space.f_files && !space.f_favail));
}

/* A test that was within its limit is not to blame if the runner had less room than that. */
static void check_disk(const struct supervisor *supervisor)
{
    uint64_t limit_bytes = supervisor->spec->limits.scratch_bytes;
    if (!supervisor->disk_was_full && !scratch_is_full(supervisor))
        return;
    if (limit_bytes && scratch_usage_bytes(supervisor->scratch_fd) > limit_bytes) {
        note_full_scratch(supervisor, "outgrew");
        return;
    }
    struct error err;
    error_format(&err, 0,
                 "the runner's disk became full while the test ran\nfree some space there");
    report_error(supervisor->channel_fd, &err);
}

static void on_test_ended(struct supervisor *supervisor, int status)
{
    struct report report = { .kind = REPORT_EXITED, .value = status, .time_us = clock_us() };
    report.duration_us = report.time_us - supervisor->started_us;
    supervisor->test_ended = true;
    supervisor->test_failed = status != 0;
    if (supervisor->scratch_on_disk && supervisor->test_failed && !supervisor->cut_short)
        check_disk(supervisor);
    else if (!supervisor->scratch_on_disk && scratch_is_full(supervisor))
        note_full_scratch(supervisor, "filled");
    if (supervisor->tracer.skipped_breakpoint)
        report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_SKIPPED_BREAKPOINT },
                    -1);
    opens_report(&supervisor->opens, supervisor->channel_fd);
    report_send(supervisor->channel_fd, &report, -1);
}

static void await_leftovers(struct supervisor *supervisor)
{
    supervisor->next_leftovers_ms = leftovers_await(&supervisor->leftovers);
    if (supervisor->next_leftovers_ms)
        return;
    leftovers_note(supervisor->channel_fd);
    kill_all(supervisor);
}

enum children {
    CHILDREN_GONE,
    CHILDREN_QUIET,
    CHILDREN_BUSY
};

/* It stops after a while, so that a test that forks without end cannot keep orders waiting. */
static enum children reap(struct supervisor *supervisor)
{
    pid_t pid = 1;
    bool any_died = false;
    for (int i = 0, status;
         i < REAPS_IN_A_ROW && (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0; i++) {
        tracer_on_status(&supervisor->tracer, pid, status);
        any_died |= !WIFSTOPPED(status);
        if (pid == supervisor->test_pid && !WIFSTOPPED(status) && !supervisor->test_ended)
            on_test_ended(supervisor, status);
    }
    if (pid < 0)
        return CHILDREN_GONE;
    /* After a timeout, those that a wrapper leaves get their time to act on SIGTERM too. */
    if (supervisor->test_ended && !supervisor->killing && !supervisor->timed_out) {
        if (!supervisor->next_leftovers_ms)
            await_leftovers(supervisor);
    } else if (supervisor->killing && any_died && !has_namespaces(supervisor)) {
        kill_all(supervisor); /* a process can fork between the list and the kill */
    }
    return pid ? CHILDREN_BUSY : CHILDREN_QUIET;
}

static void describe(struct supervisor *supervisor)
{
    bool failed = supervisor->test_failed || supervisor->timed_out;
    if (supervisor->described || supervisor->cut_short)
        return;
    supervisor->described = true;
    /* The test is over, and its debug information may be larger than its limit. */
    if (supervisor->memory_limit_fd >= 0)
        cgroup_lift_limit(supervisor->memory_limit_fd);
    /* Such a breakpoint follows a failed check, so a pass may mean that it was the test's own. */
    if (supervisor->tracer.skipped_breakpoint && !failed)
        report_note(supervisor->channel_fd,
                    "skipped a breakpoint that seemed meant for a debugger; with --no-evidence the "
                    "test sees none");
    if (failed)
        core_finish(&supervisor->tracer.core);
    if (is_traced(supervisor))
        describe_snapshots(&supervisor->tracer.snapshots, failed,
                           paths_described_files(supervisor->paths), supervisor->channel_fd);
    else if (supervisor->untraced && failed)
        report_note(supervisor->channel_fd,
                    "crashes cannot be examined on this runner, which denies ptrace or seccomp");
}

static bool samples_memory(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.memory_bytes && supervisor->memory_limit_fd < 0;
}

static bool samples_processes(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.processes && !has_namespaces(supervisor);
}

static bool samples_scratch(const struct supervisor *supervisor)
{
    return supervisor->spec->limits.scratch_bytes && supervisor->scratch_on_disk;
}

static bool is_over_a_limit(struct supervisor *supervisor, const struct processes *processes)
{
    const struct sandbox_limits *limits = &supervisor->spec->limits;
    struct report report = { .kind = REPORT_KILLED };
    if (samples_memory(supervisor) &&
        processes_memory_bytes(processes, limits->memory_bytes) > limits->memory_bytes)
        report.kind = REPORT_OUT_OF_MEMORY;
    else if (samples_processes(supervisor) && processes->pids.count > limits->processes)
        snprintf(report.text, sizeof report.text,
                 "killed for having over %" PRIu64 " processes; --processes sets the limit",
                 limits->processes);
    else if (samples_scratch(supervisor) &&
             scratch_is_over(&supervisor->scratch_watch, supervisor->scratch_fd,
                             limits->scratch_bytes))
        snprintf(report.text, sizeof report.text,
                 "killed for outgrowing its scratch space of %s; --scratch sets the size",
                 units_show_size(limits->scratch_bytes).text);
    else
        return false;
    /* What its leftovers do cannot change the verdict of a test that has ended. */
    if (supervisor->test_ended)
        leftovers_note(supervisor->channel_fd);
    else
        report_send(supervisor->channel_fd, &report, -1);
    return true;
}

/* Sampling takes at most a tenth of a core. */
static void sample(struct supervisor *supervisor)
{
    uint64_t began_ms = clock_ms();
    auto_processes struct processes processes = { 0 };
    processes_list(&processes);
    /* A test that fails to write often removes the file before it ends. */
    supervisor->disk_was_full |= supervisor->scratch_on_disk && scratch_is_full(supervisor);
    if (is_over_a_limit(supervisor, &processes))
        cut_short(supervisor);
    supervisor->next_sample_ms =
        began_ms + LARGER(SAMPLE_MS, (clock_ms() - began_ms) * SAMPLE_DUTY);
}

static bool is_due(uint64_t time_ms, uint64_t now_ms, int *wait_ms)
{
    if (time_ms) {
        int left_ms = time_ms > now_ms ? (int)(time_ms - now_ms) : 0;
        *wait_ms = *wait_ms < 0 ? left_ms : SMALLER(*wait_ms, left_ms);
    }
    return time_ms && time_ms <= now_ms;
}

/* Does what is due, and gives the time that the init may sleep, as poll() takes it. */
static int keep_time(struct supervisor *supervisor)
{
    uint64_t now_ms = clock_ms();
    int wait_ms = -1;
    if (is_due(supervisor->tracer.return_ms, now_ms, &wait_ms))
        tracer_return(&supervisor->tracer);
    if (!supervisor->killing && is_due(supervisor->next_sample_ms, now_ms, &wait_ms))
        sample(supervisor);
    if (!supervisor->killing && is_due(supervisor->next_leftovers_ms, now_ms, &wait_ms))
        await_leftovers(supervisor);
    /* A process has outlived SIGKILL. The report goes out now, since it shows where that process is
     * stuck. */
    if (is_due(supervisor->next_kill_ms, now_ms, &wait_ms)) {
        describe(supervisor);
        kill_all(supervisor);
    }
    return wait_ms;
}

/* Gives whether the agent is still there. */
static bool await_children(struct supervisor *supervisor)
{
    struct pollfd waits[] = { { supervisor->channel_fd, POLLIN, 0 },
                              { supervisor->calls_fd, POLLIN, 0 },
                              { supervisor->children_fd, POLLIN, 0 },
                              { supervisor->opens.fd, POLLIN, 0 },
                              { -1, POLLIN, 0 } };
    bool had_only_path = false; /* in the last turn; such turns are many, and need no waitpid() */
    for (enum children children = CHILDREN_QUIET; children != CHILDREN_GONE;
         children = had_only_path ? children : reap(supervisor)) {
        int wait_ms = keep_time(supervisor);
        struct held_call call;
        waits[4].fd = paths_answers_fd(supervisor->paths);
        int ready = poll(waits, COUNT_OF(waits), children == CHILDREN_BUSY ? 0 : wait_ms);
        had_only_path = false;
        if (ready <= 0)
            continue;
        if (waits[0].revents)
            obey(supervisor, &waits[0]);
        if (waits[4].revents)
            answer_waiting_calls(supervisor);
        if ((waits[1].revents & POLLIN) && filter_next_call(supervisor->calls_fd, &call)) {
            had_only_path = ready == 1 && call.kind == CALL_PATH && children == CHILDREN_QUIET;
            answer_call(supervisor, &call);
        }
        if (waits[3].revents)
            opens_report(&supervisor->opens, supervisor->channel_fd);
        struct signalfd_siginfo ignored;
        if (waits[2].revents && read(supervisor->children_fd, &ignored, sizeof ignored) < 0)
            continue;
    }
    return waits[0].fd >= 0;
}

void supervise(struct supervisor *supervisor)
{
    if (supervisor->paths)
        paths_start(supervisor->paths,
                    &(struct paths_tools){ supervisor->calls_fd, supervisor->channel_fd,
                                           &supervisor->tracer, &supervisor->opens });
    if (samples_memory(supervisor) || samples_processes(supervisor) || samples_scratch(supervisor))
        supervisor->next_sample_ms = clock_ms() + SAMPLE_MS;
    if (samples_scratch(supervisor))
        supervisor->scratch_watch = scratch_watch_start(supervisor->scratch_fd);
    bool has_agent = await_children(supervisor);
    guard_close(&supervisor->confinement.guard);
    if (!has_agent) {
        /* Nobody else knows of a weaker level's scratch folder any more. */
        if (!has_namespaces(supervisor))
            (void)folder_remove(AT_FDCWD, supervisor->spec->scratch);
        return;
    }
    describe(supervisor);

    /* With a cgroup, the agent must wait for the init's exit before it can remove that. Without
     * one, REPORT_GONE frees the share before the kernel has torn the namespaces down. */
    if (supervisor->memory_limit_fd < 0)
        report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_GONE }, -1);
}
