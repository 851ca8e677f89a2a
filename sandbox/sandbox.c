/* The agent's side of one sandbox: its reports, its timeout and its end. Nothing here waits for a
 * process, because one that is stuck in a GPU driver survives SIGKILL. */
#include "sandbox/sandbox.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "sandbox/cgroup.h"
#include "sandbox/cleaner.h"
#include "sandbox/crash/codec.h"
#include "sandbox/crash/describe.h"
#include "sandbox/factory.h"
#include "sandbox/test_clock.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TERM_GRACE_MS = 2000,
    KILL_GRACE_MS = 3000,
    INIT_GRACE_MS = 2000
};

struct sandbox {
    struct sandbox_factory *factory;
    enum sandbox_level level;
    const struct sandbox_handlers *handlers;
    void *context;
    int channel_fd, pidfd, cgroup_fd, terminal_fd, written_fd;
    char *cgroup_name, *scratch;
    struct watch reports, init_exit, timer;
    enum {
        AWAIT_TIMEOUT,
        AWAIT_TERM,
        AWAIT_KILL,
        AWAIT_INIT
    } awaited;
    struct test_clock clock;
    uint64_t started_us;
    bool started, ordered_late, exited, decided, ended;
    bool agent_pauses, init_pauses; /* the clock */
    bool has_failed_call;           /* for the reason in `unserved` */
    char *unserved;
    struct sandbox_result result;
};

static void order(struct sandbox *sandbox, struct init_order order)
{
    (void)fd_send(sandbox->channel_fd, &order, sizeof order, NULL, 0);
}

/* Sets the outcome and gives true, unless an earlier cause has set it. */
static bool decide(struct sandbox *sandbox, enum sandbox_outcome outcome)
{
    if (sandbox->decided)
        return false;
    sandbox->decided = true;
    sandbox->result.outcome = outcome;
    return true;
}

/* Call this before deciding on anything that the init saw at `time_us`. The timer alone cannot
 * tell: it may fire after a test has ended in time, or be overtaken by a late end. */
static void judge_time(struct sandbox *sandbox, uint64_t time_us)
{
    if (!sandbox->exited && test_clock_is_up(&sandbox->clock, time_us))
        decide(sandbox, SANDBOX_TIMED_OUT);
}

/* A call that may have missed its file spoils only a failure. */
static void judge_unserved(struct sandbox *sandbox)
{
    struct sandbox_result *result = &sandbox->result;
    if (!sandbox->unserved || result->outcome == SANDBOX_BROKE)
        return;
    if (!sandbox->has_failed_call && result->outcome == SANDBOX_ENDED && !result->wait_status) {
        strings_add(&result->notes, sandbox->unserved);
        return;
    }
    result->outcome = SANDBOX_UNSERVED;
    error_format(&result->error, 0, "%s\nrun it on a runner with the full sandbox and FUSE",
                 sandbox->unserved);
}

static void announce_end(struct sandbox *sandbox)
{
    struct sandbox_result *result = &sandbox->result;
    if (sandbox->ended)
        return;
    sandbox->ended = true;
    watch_stop(&sandbox->timer);
    if (sandbox->ordered_late)
        judge_time(sandbox, clock_us());
    bool failed = !sandbox->exited || result->wait_status != 0;
    if (failed && sandbox->cgroup_fd >= 0 && cgroup_ran_out_of_memory(sandbox->cgroup_fd))
        decide(sandbox, SANDBOX_OUT_OF_MEMORY);
    if (!sandbox->exited) {
        result->wait_status = SIGKILL;
        result->duration_us = sandbox->started ? clock_us() - sandbox->started_us : 0;
        if (decide(sandbox, SANDBOX_BROKE))
            error_format(&result->error, 0, "the sandbox was killed before the test ended");
    }
    judge_unserved(sandbox);
    sandbox->handlers->on_ended(sandbox->context, result);
}

static void announce_gone(void *context)
{
    struct sandbox *sandbox = context;
    watch_clear(&sandbox->reports);
    watch_clear(&sandbox->init_exit);
    announce_end(sandbox);
    sandbox->handlers->on_gone(sandbox->context);
}

static void await_kill(struct sandbox *sandbox)
{
    if (sandbox->awaited >= AWAIT_KILL || sandbox->ended)
        return;
    test_clock_stop(&sandbox->clock, clock_us());
    sandbox->awaited = AWAIT_KILL;
    watch_after(&sandbox->timer, KILL_GRACE_MS);
}

static void kill_init(struct sandbox *sandbox)
{
    /* In the full sandbox, killing the init ends its whole pid namespace. At the weaker levels that
     * would set the test free, so the init is only woken, in case the test has stopped it. */
    int signal_number = sandbox->level == SANDBOX_FULL ? SIGKILL : SIGCONT;
    if (sandbox->pidfd >= 0)
        syscall(SYS_pidfd_send_signal, sandbox->pidfd, signal_number, NULL, 0);
}

void sandbox_kill(struct sandbox *sandbox)
{
    order(sandbox, (struct init_order){ SIGKILL, ORDER_ALL });
    if (!sandbox->started)
        kill_init(sandbox);
    await_kill(sandbox);
}

void sandbox_start(struct sandbox *sandbox)
{
    order(sandbox, (struct init_order){ 0, ORDER_START });
}

void sandbox_signal(struct sandbox *sandbox, int signal_number, bool to_group)
{
    order(sandbox, (struct init_order){ signal_number, to_group ? ORDER_GROUP : ORDER_TEST });
}

static void on_timer(void *context)
{
    struct sandbox *sandbox = context;
    if (sandbox->awaited == AWAIT_TIMEOUT) {
        test_clock_expire(&sandbox->clock, clock_us());
        sandbox->ordered_late = true;
        order(sandbox, (struct init_order){ SIGTERM, ORDER_ALL_LATE });
        sandbox->awaited = AWAIT_TERM;
        watch_after(&sandbox->timer, TERM_GRACE_MS);
    } else if (sandbox->awaited == AWAIT_TERM) {
        sandbox_kill(sandbox);
    } else if (sandbox->awaited == AWAIT_KILL) {
        /* It may be the init that is slow, as when it waits for a file. */
        kill_init(sandbox);
        sandbox->awaited = AWAIT_INIT;
        watch_after(&sandbox->timer, INIT_GRACE_MS);
    } else {
        sandbox->result.survived_kill = true;
        strings_add(&sandbox->result.notes,
                    "a process survived SIGKILL; its share stays taken until it is gone");
        announce_end(sandbox);
    }
}

static bool awaits_timeout(const struct sandbox *sandbox)
{
    return sandbox->started && sandbox->awaited == AWAIT_TIMEOUT && !sandbox->ended;
}

static void follow_clock(struct sandbox *sandbox)
{
    uint64_t due_us = sandbox->clock.due_us;
    if (!awaits_timeout(sandbox))
        return;
    uint64_t now_us = clock_us();
    if (due_us == TEST_CLOCK_NEVER)
        watch_stop(&sandbox->timer);
    else
        watch_after(&sandbox->timer, due_us > now_us ? (due_us - now_us + 999) / 1000 : 0);
}

bool sandbox_restart_clock(struct sandbox *sandbox, uint64_t timeout_ms)
{
    if (!awaits_timeout(sandbox))
        return false;
    test_clock_restart(&sandbox->clock, timeout_ms, clock_us());
    follow_clock(sandbox);
    return true;
}

static void follow_pauses(struct sandbox *sandbox, uint64_t time_us)
{
    test_clock_pause(&sandbox->clock, sandbox->agent_pauses || sandbox->init_pauses, time_us);
    follow_clock(sandbox);
}

void sandbox_pause_clock(struct sandbox *sandbox, bool paused)
{
    sandbox->agent_pauses = paused;
    follow_pauses(sandbox, clock_us());
}

int sandbox_take_terminal_fd(struct sandbox *sandbox)
{
    return fd_take(&sandbox->terminal_fd);
}

int sandbox_written_fd(const struct sandbox *sandbox)
{
    return sandbox->written_fd;
}

pid_t sandbox_init_pid(const struct sandbox *sandbox)
{
    auto_free char *path = xformat("/proc/self/fdinfo/%d", sandbox->pidfd),
                   *text = file_read_line(AT_FDCWD, path);
    const char *line = text ? strstr(text, "\nPid:") : NULL;
    return line ? (pid_t)strtol(line + strlen("\nPid:"), NULL, 10) : -1;
}

static void on_started(struct sandbox *sandbox, uint64_t started_us)
{
    sandbox->started = true;
    sandbox->started_us = started_us;
    test_clock_start(&sandbox->clock, started_us);
    follow_clock(sandbox);
    if (sandbox->level == SANDBOX_FULL)
        factory_stand_by(sandbox->factory);
    sandbox->handlers->on_started(sandbox->context);
}

static void take_crash_report(struct sandbox *sandbox, int fd, bool more_follows)
{
    auto_buffer struct buffer bytes = { 0 };
    struct crash_report report;
    if (sandbox->ended)
        return;
    if (fd_read_all(fd, CRASH_REPORT_MAX_BYTES, &bytes) == 0 &&
        crash_report_decode(bytes.data, bytes.size, &report)) {
        crash_report_clear(&sandbox->result.crash);
        sandbox->result.crash = report;
    }
    if (sandbox->awaited <= AWAIT_KILL) {
        sandbox->awaited = AWAIT_KILL;
        watch_after(&sandbox->timer, KILL_GRACE_MS + (more_follows ? DESCRIBE_MAX_MS : 0));
    }
}

/* Gives false once the sandbox must no longer be touched. */
static bool take_report(struct sandbox *sandbox, const struct report *report, int *fd)
{
    struct sandbox_result *result = &sandbox->result;
    switch (report->kind) {
    case REPORT_CLONED:
        sandbox->pidfd = fd_take(fd);
        break;
    case REPORT_BROKE:
    case REPORT_EXEC_FAILED:
        judge_time(sandbox, report->time_us);
        if (decide(sandbox, report->kind == REPORT_BROKE ? SANDBOX_BROKE : SANDBOX_EXEC_FAILED)) {
            error_format(&result->error, 0, "%s", report->text);
            result->error.code = report->value;
        }
        break;
    case REPORT_TERMINAL:
        sandbox->terminal_fd = fd_take(fd);
        break;
    case REPORT_STARTED:
        sandbox->written_fd = fd_take(fd);
        on_started(sandbox, report->time_us);
        break;
    case REPORT_NOTE:
        strings_add(&result->notes, report->text);
        break;
    case REPORT_SKIPPED_BREAKPOINT:
        result->skipped_breakpoint = true;
        break;
    case REPORT_DENIED:
        strings_add(&result->denied_calls, report->text);
        break;
    case REPORT_REFUSED:
        strings_add(&result->refusals, report->text);
        break;
    case REPORT_UNSERVED:
        if (!sandbox->has_failed_call) {
            free(sandbox->unserved);
            sandbox->unserved = xstrdup(report->text);
            sandbox->has_failed_call = report->value;
        }
        break;
    case REPORT_OPENED:
        result->opened |= 1ULL << (unsigned)report->value % SANDBOX_WATCHED_MAX;
        break;
    case REPORT_KILLED:
        judge_time(sandbox, report->time_us);
        if (decide(sandbox, SANDBOX_ENDED))
            result->killed_for = xstrdup(report->text);
        break;
    case REPORT_OUT_OF_MEMORY:
        judge_time(sandbox, report->time_us);
        decide(sandbox, SANDBOX_OUT_OF_MEMORY);
        break;
    case REPORT_EXITED:
        judge_time(sandbox, report->time_us);
        sandbox->exited = true;
        result->wait_status = report->value;
        result->duration_us = report->duration_us;
        if (sandbox->awaited != AWAIT_TERM)
            await_kill(sandbox);
        break;
    case REPORT_CRASH:
        take_crash_report(sandbox, *fd, report->value);
        break;
    case REPORT_PAUSE:
        sandbox->init_pauses = report->value;
        follow_pauses(sandbox, report->time_us);
        break;
    case REPORT_CORE:
        result->core_pid = sandbox->ended ? 0 : report->value;
        break;
    case REPORT_GONE:
        announce_gone(sandbox);
        return false;
    case REPORT_READY:
        break;
    }
    return true;
}

static void on_reports(void *context)
{
    struct sandbox *sandbox = context;
    for (;;) {
        struct report report;
        auto_close int fd = -1;
        ssize_t got = report_receive(sandbox->channel_fd, &report, &fd);
        if (got < 0 && errno == EAGAIN)
            return;
        if (got <= 0)
            break;
        if (!take_report(sandbox, &report, &fd))
            return;
    }
    /* The init is dying. Its pidfd turns readable only after the rest of its namespace has died. */
    watch_stop(&sandbox->reports);
    if (sandbox->pidfd < 0) {
        announce_gone(sandbox);
        return;
    }
    kill_init(sandbox);
    watch_init_read(&sandbox->init_exit, sandbox->pidfd, announce_gone, sandbox);
    watch_start(&sandbox->init_exit);
    await_kill(sandbox);
}

static void limit_memory(struct sandbox *sandbox, uint64_t memory_bytes)
{
    int cgroups_fd = sandbox->factory->cgroups_fd;
    if (cgroups_fd >= 0) {
        sandbox->cgroup_name = xformat(CGROUP_PREFIX "%s", random_hex(16).text);
        sandbox->cgroup_fd = cgroup_make(cgroups_fd, sandbox->cgroup_name, memory_bytes);
    }
    sandbox->result.memory_limit_by = sandbox->cgroup_fd >= 0 ? "cgroup" : "sampling";
}

/* It has no name, so nothing is left of it, and leaves half of the disk's room to others. Gives how
 * much it may hold. */
static uint64_t make_core_file(struct sandbox *sandbox, uint64_t max_bytes)
{
    auto_free char *path = xformat("%s/core-XXXXXX", sandbox->factory->config->work_dir);
    int fd = sandbox->result.core_fd = mkostemp(path, O_CLOEXEC);
    struct statvfs space;
    if (fd < 0 || unlink(path) < 0 || fstatvfs(fd, &space) < 0)
        return 0;
    return SMALLER(max_bytes, space.f_bavail * space.f_frsize / 2);
}

static int request_spawn(struct sandbox *sandbox, struct sandbox_spec spec, const int stdio[3],
                         struct error *err)
{
    struct spawner *spawner = &sandbox->factory->spawners[spec.level];
    if (spec.level != SANDBOX_FULL)
        sandbox->scratch = xstrdup(spec.scratch);
    else if (spawner->scratch_on_disk)
        spec.scratch = sandbox->scratch = factory_name_stage(sandbox->factory);
    if (spec.limits.memory_bytes)
        limit_memory(sandbox, spec.limits.memory_bytes);
    if (spec.core_max_bytes)
        spec.core_max_bytes = make_core_file(sandbox, spec.core_max_bytes);

    sandbox->channel_fd = spawner_take_init(spawner, sandbox->cgroup_fd);
    if (sandbox->channel_fd < 0)
        return error_set(err, errno, "cannot reach the sandbox's spawner");
    auto_close int gate_fd =
        sandbox->scratch ? cleaner_open_room_gate(sandbox->factory->cleaner, sandbox->scratch) : -1;
    int fds[TEST_FDS] = { -1, stdio[0], stdio[1], stdio[2], gate_fd, -1, sandbox->result.core_fd };
    /* If there is no init at the other end, its reports say why. */
    if (spec_send(sandbox->channel_fd, &spec, fds) < 0 && errno != EPIPE)
        return error_set(err, errno, "cannot start a sandbox");
    return 0;
}

struct sandbox *sandbox_new(struct sandbox_factory *factory, const struct sandbox_spec *spec,
                            const int stdio[3], const struct sandbox_handlers *handlers,
                            void *context, struct error *err)
{
    struct sandbox *sandbox = xalloc(sizeof *sandbox);
    *sandbox = (struct sandbox){ .factory = factory,
                                 .level = spec->level,
                                 .handlers = handlers,
                                 .context = context,
                                 .channel_fd = -1,
                                 .pidfd = -1,
                                 .cgroup_fd = -1,
                                 .terminal_fd = -1,
                                 .written_fd = -1,
                                 .result.core_fd = -1,
                                 .clock = test_clock_make(spec->limits.timeout_ms) };
    factory->sandbox_count++;
    if (sandbox_prepare(factory, spec->level, err) < 0 ||
        request_spawn(sandbox, *spec, stdio, err) < 0) {
        sandbox_free(sandbox);
        return NULL;
    }
    watch_init_timer(&sandbox->timer, on_timer, sandbox);
    watch_init_read(&sandbox->reports, sandbox->channel_fd, on_reports, sandbox);
    watch_start(&sandbox->reports);
    return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
    if (!sandbox)
        return;
    sandbox->factory->sandbox_count--;
    watch_clear(&sandbox->reports);
    watch_clear(&sandbox->init_exit);
    watch_clear(&sandbox->timer);
    if (sandbox->cgroup_fd >= 0)
        factory_remove_cgroup(sandbox->factory, sandbox->cgroup_name);
    cleaner_discard(sandbox->factory->cleaner, sandbox->scratch, fd_take(&sandbox->written_fd));
    fd_close(&sandbox->channel_fd);
    fd_close(&sandbox->pidfd);
    fd_close(&sandbox->cgroup_fd);
    fd_close(&sandbox->terminal_fd);
    if (sandbox->result.core_fd >= 0)
        cleaner_close(sandbox->factory->cleaner, sandbox->result.core_fd);
    strings_clear(&sandbox->result.notes);
    strings_clear(&sandbox->result.denied_calls);
    strings_clear(&sandbox->result.refusals);
    free(sandbox->result.killed_for);
    crash_report_clear(&sandbox->result.crash);
    free(sandbox->unserved);
    free(sandbox->cgroup_name);
    free(sandbox->scratch);
    free(sandbox);
}
