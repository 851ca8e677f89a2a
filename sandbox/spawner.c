/* The spawner process: sets one level up, then clones an init for each request. Its standard input
 * is the socket to the agent, and it ends when that does. */
#include "base/fd.h"
#include "base/files.h"
#include "sandbox/cgroup.h"
#include "sandbox/init.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* 2^32 divided by the golden ratio. Steps of this size round the range of pids leave the most room
 * between any two tests, for their children. */
#define PID_STEP 0x9e3779b9U

enum {
    AGENT_FD = STDIN_FILENO,
    HOLE_MAX_BYTES = 1032,
    HOLE_STEP_BYTES = 16,
    PID_LEAST = 300 /* where the kernel starts again after the highest */
};

/* Works as fork() does. Joining a cgroup at birth avoids a lock that takes milliseconds. */
static pid_t clone_init(enum sandbox_level level, int cgroup_fd, int *ret_pidfd)
{
    uint64_t flags = CLONE_PIDFD;
    if (level == SANDBOX_FULL)
        flags |= CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUTS;
    if (cgroup_fd < 0)
        return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, ret_pidfd, NULL, NULL);
    flags |= (uint64_t)CLONE_INTO_CGROUP;
    struct clone_args args = { .flags = flags,
                               .pidfd = (unsigned long long)ret_pidfd,
                               .exit_signal = SIGCHLD,
                               .cgroup = (unsigned)cgroup_fd };
    return (pid_t)syscall(SYS_clone3, &args, sizeof args);
}

/* Some systems allow the namespaces and then deny a later step, so every step is tried. */
static int rehearse(struct init_kit *kit, struct error *err)
{
    auto_close int pidfd = -1;
    if (folder_make(AT_FDCWD, TEMPLATE_WORK "/trees/empty", 0755) < 0 ||
        folder_remove(AT_FDCWD, TEMPLATE_WORK "/scratch/rehearsal") < 0)
        return error_set(err, errno, "cannot write to the state folder");
    pid_t pid = clone_init(kit->level, -1, &pidfd);
    if (pid == 0)
        init_rehearse(kit, AGENT_FD);
    int status = -1;
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return error_set(err, errno, "cannot make pid and uts namespaces");
    return status == 0 ? 0 : error_set(err, 0, "a trial sandbox failed");
}

static int set_up_filters(struct init_kit *kit, struct error *err)
{
    unsigned denied = 1U << CALL_DENIED, traced = 1U << CALL_ATTACH | 1U << CALL_CRASH_AHEAD;
    if (kit->level == SANDBOX_OFF) {
        kit->traced_holds = filter_make_holds(traced);
        return 0;
    }
    if (kit->level == SANDBOX_FULL)
        traced |= 1U << CALL_RENAME;
    kit->holds = filter_make_holds(denied);
    kit->traced_holds = filter_make_holds(denied | traced);
    const struct sandbox_config *config = kit->template.config;
    if (kit->level == SANDBOX_FULL && filter_load_own_ids(config->uid, config->gid, err) < 0)
        return -1;
    return filter_load_allow_list(err);
}

static int set_up(struct init_kit *kit, struct sandbox_config *config, struct error *err)
{
    char nothing;
    auto_close int config_fd = -1;
    if (fd_receive(AGENT_FD, &nothing, 1, &config_fd, 1) <= 0 ||
        config_read(config_fd, config, &kit->level) < 0)
        return error_set(err, 0, "this command is for rrun-agent's own use");
    kit->template.config = config;
    umask(0);
    /* When the machine runs out of memory, a test is to go before the agent does. */
    (void)file_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    if (kit->level == SANDBOX_FULL && (template_enter(&kit->template, err) < 0 ||
                                       spares_open(&kit->spares, config->uid, err) < 0))
        return -1;
    if (set_up_filters(kit, err) < 0)
        return -1;
    return kit->level == SANDBOX_FULL ? rehearse(kit, err) : 0;
}

static void spawn(struct init_kit *kit, int fds[SPAWN_FDS])
{
    auto_close int pidfd = -1;
    int cgroup_fd = fds[SPAWN_CGROUP];
    auto_close int limit_fd = cgroup_fd < 0 ? -1 : cgroup_open_limit(cgroup_fd);
    pid_t pid = cgroup_fd >= 0 && limit_fd < 0 ? -1 : clone_init(kit->level, cgroup_fd, &pidfd);
    if (pid == 0) {
        dup2(STDOUT_FILENO, AGENT_FD); /* /dev/null */
        fd_close(&cgroup_fd);
        init_main(kit, fds[SPAWN_CHANNEL], limit_fd);
    }
    if (pid > 0) {
        report_send(fds[SPAWN_CHANNEL], &(struct report){ .kind = REPORT_CLONED }, pidfd);
        return;
    }
    struct error err;
    error_format(&err, errno, "cannot start a sandbox");
    report_error(fds[SPAWN_CHANNEL], &err);
}

/* No init may hold /dev/fuse, or a dead agent would leave its tests waiting for files. */
static void report_ready(struct template *template)
{
    struct report report = { .kind = REPORT_READY, .value = template->scratch_on_disk };
    snprintf(report.text, sizeof report.text, "%s", template->fuse_fault.text);
    report_send(AGENT_FD, &report, template->fuse_fd);
    fd_close(&template->fuse_fd);
}

/* Programs put their pid into the names of files and into seeds, so it must differ between tests.
 * Gives how many pids there are to choose from, or 0 without a namespace to choose them in. */
static uint64_t count_pids(enum sandbox_level level)
{
    auto_free char *text = file_read_line(AT_FDCWD, "/proc/sys/kernel/pid_max");
    uint64_t end = text && level == SANDBOX_FULL ? strtoull(text, NULL, 10) : 0;
    return end > PID_LEAST ? end - PID_LEAST : 0;
}

/* An init pays for a copy of each page that it writes to, and setting up has left small holes all
 * over the heap. With those filled for good, its allocations lie together at the heap's end. */
static void settle_heap(void)
{
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    uintptr_t start = (uintptr_t)sbrk(0) - heap.arena, used_bytes = heap.arena - heap.keepcost;
    /* glibc keeps some holes apart for each size up to this one. */
    for (size_t size = HOLE_MAX_BYTES; size >= HOLE_STEP_BYTES; size -= HOLE_STEP_BYTES)
        for (uintptr_t filler = start; filler - start < used_bytes;)
            filler = (uintptr_t)malloc(size);
}

void sandbox_spawner_main(void)
{
    struct init_kit kit = { .template.fuse_fd = -1, .last_pid_fd = -1 };
    struct sandbox_config config;
    struct error err;
    prctl(PR_SET_NAME, "rrun-sandbox");
    if (set_up(&kit, &config, &err) < 0) {
        report_error(AGENT_FD, &err);
        _exit(1);
    }
    signal(SIGCHLD, SIG_IGN); /* the kernel reaps the inits */
    uint64_t pid_count = count_pids(kit.level);
    /* A kernel without CONFIG_CHECKPOINT_RESTORE has no such file, and runs tests all the same. */
    if (pid_count)
        kit.last_pid_fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY | O_CLOEXEC);
    settle_heap();
    report_ready(&kit.template);
    uint32_t pid_place = 0; /* in 2^-32 of the range */
    (void)!getrandom(&pid_place, sizeof pid_place, GRND_INSECURE);
    for (;; pid_place += PID_STEP) {
        if (pid_count)
            snprintf(kit.last_pid, sizeof kit.last_pid, "%d",
                     PID_LEAST + (int)(pid_count * pid_place >> 32));
        char nothing;
        int fds[SPAWN_FDS];
        if (fd_receive(AGENT_FD, &nothing, 1, fds, SPAWN_FDS) <= 0)
            _exit(0);
        /* A request without a channel says that the runner's files have changed. */
        if (fds[SPAWN_CHANNEL] < 0)
            template_renew_covers(&kit.template);
        else
            spawn(&kit, fds);
        for (int i = 0; i < SPAWN_FDS; i++)
            fd_close(&fds[i]);
    }
}
