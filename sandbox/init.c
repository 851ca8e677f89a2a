/* Sets the isolation up and starts the test. supervise.c takes over from there. */
#include "sandbox/init.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/process.h"
#include "base/units.h"
#include "sandbox/copy.h"
#include "sandbox/mounts.h"
#include "sandbox/supervise.h"
#include "sandbox/view.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    GROUPS_MAX = 64,
    LAUNCH_STACK_BYTES = 256 * 1024
};

/* Groups still grant access inside a user namespace, but can be set only before entering it. */
static int become_test_user(const struct sandbox_config *config, const struct sandbox_spec *spec,
                            struct error *err)
{
    if (config->uid == geteuid())
        return 0;
    gid_t groups[GROUPS_MAX];
    size_t count = 0;
    array_each(node, &spec->nodes) {
        struct stat info;
        if (count < GROUPS_MAX && stat(*node, &info) == 0 && info.st_gid != 0)
            groups[count++] = info.st_gid;
    }
    if (setgroups(count, groups) < 0 || setresgid(config->gid, config->gid, config->gid) < 0 ||
        setresuid(config->uid, config->uid, config->uid) < 0)
        return error_set(err, errno, "cannot become user %u", config->uid);
    return 0;
}

static int drop_capabilities(struct error *err)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[2] = { { 0 } };
    /* With no_new_privs, exec cannot bring any back, even for a uid of 0. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capset, &header, none) < 0)
        return error_set(err, errno, "cannot drop capabilities");
    return 0;
}

static int enter_network(struct supervisor *supervisor, struct error *err)
{
    if (supervisor->spec->net)
        return 0;
    if (supervisor->network_fd >= 0 && setns(supervisor->network_fd, CLONE_NEWNET) == 0)
        return 0;
    fd_close(&supervisor->network_fd);
    supervisor->network_fd = namespace_enter_new_network(err);
    return supervisor->network_fd < 0 ? -1 : 0;
}

static int isolate(const struct init_kit *kit, struct supervisor *supervisor, struct error *err)
{
    const struct sandbox_config *config = kit->template.config;
    const struct sandbox_spec *spec = supervisor->spec;
    bool full = kit->level == SANDBOX_FULL;
    if (full && enter_network(supervisor, err) < 0)
        return -1;
    supervisor->scratch_fd =
        full ? view_enter(&kit->template, spec, err) : copy_make(config, spec, err);
    supervisor->scratch_on_disk = !full || kit->template.scratch_on_disk;
    if (supervisor->scratch_fd < 0 || become_test_user(config, spec, err) < 0)
        return -1;
    /* The new user namespace owns none of the others, so nothing in it can change a mount. */
    if ((full && namespace_enter_user(0, err) < 0) || drop_capabilities(err) < 0)
        return -1;
    /* The test has this process's uid, and must not trace it or open its descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || setsid() < 0)
        return error_set(err, errno, "cannot set up the test's parent");
    if (kit->level != SANDBOX_OFF &&
        (supervisor->denials_fd = filter_load_denials(&kit->denials, err)) < 0)
        return -1;
    return 0;
}

static void set_soft_limit(int resource, uint64_t value)
{
    struct rlimit limit;
    if (value && getrlimit((__rlimit_resource_t)resource, &limit) == 0) {
        limit.rlim_cur = SMALLER(value, limit.rlim_max);
        (void)setrlimit((__rlimit_resource_t)resource, &limit);
    }
}

struct launch {
    const struct sandbox_spec *spec;
    const int *stdio;
    int exec_error;
};

/* Shares the init's memory until exec, which saves copying its page tables. */
__attribute__((no_sanitize_address)) static int launch_test(void *context)
{
    struct launch *launch = context;
    const struct sandbox_spec *spec = launch->spec;
    for (int i = 0; i < 3; i++)
        dup2(launch->stdio[i], i);
    setpgid(0, 0);
    umask(spec->umask);
    set_soft_limit(RLIMIT_STACK, spec->limits.stack_bytes);
    set_soft_limit(RLIMIT_NOFILE, spec->limits.open_files);
    /* A limit of exactly 1 also stops dumps to a core_pattern pipe, which 0 does not. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
    /* Processes are counted for each user namespace since Linux 5.14. The init is one of them. */
    rlim_t processes = spec->limits.processes + 1;
    if (spec->limits.processes && spec->level == SANDBOX_FULL)
        (void)setrlimit(RLIMIT_NPROC, &(struct rlimit){ processes, processes });
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    char *const *environment = (char *const *)strings_list(&spec->environment);
    execve(spec->program, spec->arguments.items, environment);
    launch->exec_error = errno;
    return 127;
}

static int start_test(struct supervisor *supervisor, const int *stdio, struct error *err)
{
    static _Alignas(16) char stack[LAUNCH_STACK_BYTES];
    const struct sandbox_spec *spec = supervisor->spec;
    if (chdir(spec->cwd) < 0)
        return error_set(err, errno, "cannot enter the working folder %s", spec->cwd);
    struct launch launch = { spec, stdio, 0 };
    supervisor->started_us = clock_us();
    supervisor->test_pid =
        clone(launch_test, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
    if (supervisor->test_pid < 0)
        return error_set(err, errno, "cannot start a process");
    if (launch.exec_error) {
        report_send(supervisor->channel_fd,
                    &(struct report){ .kind = REPORT_EXEC_FAILED, .value = launch.exec_error }, -1);
        _exit(0);
    }
    return 0;
}

static _Noreturn void give_up(int channel_fd, const struct error *err)
{
    report_error(channel_fd, err);
    _exit(1);
}

void init_main(const struct init_kit *kit, int fds[SPAWN_FDS])
{
    struct sandbox_spec spec;
    struct error err;
    struct supervisor supervisor = { .spec = &spec,
                                     .channel_fd = fds[SPAWN_CHANNEL],
                                     .network_fd = fds[SPAWN_NETWORK],
                                     .denials_fd = -1,
                                     .in_cgroup = fds[SPAWN_CGROUP] >= 0 };
    signal(SIGCHLD, SIG_DFL);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (spec_read(fds[SPAWN_SPEC], &spec) < 0) {
        error_format(&err, errno, "cannot read the test's description");
        give_up(supervisor.channel_fd, &err);
    }
    fd_close(&fds[SPAWN_SPEC]);
    fd_close(&fds[SPAWN_CGROUP]);
    if (isolate(kit, &supervisor, &err) < 0 || start_test(&supervisor, &fds[SPAWN_STDIN], &err) < 0)
        give_up(supervisor.channel_fd, &err);
    for (int i = SPAWN_STDIN; i <= SPAWN_STDERR; i++)
        fd_close(&fds[i]);
    supervise(&supervisor);
    _exit(0);
}

void init_rehearse(const struct init_kit *kit, int channel_fd)
{
    struct sandbox_spec spec = { .tree = "empty", .scratch = "rehearsal" };
    struct supervisor supervisor = { .spec = &spec, .network_fd = -1 };
    struct error err;
    if (isolate(kit, &supervisor, &err) < 0)
        give_up(channel_fd, &err);
    _exit(0);
}
