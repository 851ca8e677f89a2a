/* Sets the isolation up and starts the test. supervise.c takes over from there. */
#include "sandbox/init.h"

#include "base/fd.h"
#include "base/files.h"
#include "sandbox/launch.h"
#include "sandbox/paths/upper.h"
#include "sandbox/supervise.h"
#include "sandbox/view/copy.h"
#include "sandbox/view/view.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    GROUPS_MAX = 64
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

/* The init opens files itself, so holds on paths are for the test's own process to load. */
static int set_up_holds(const struct init_kit *kit, struct supervisor *supervisor,
                        struct error *err)
{
    const struct sandbox_spec *spec = supervisor->spec;
    struct sock_fprog holds = supervisor->paths   ? paths_add_holds(&kit->traced_holds)
                              : spec->no_evidence ? kit->holds
                                                  : kit->traced_holds;
    if (kit->level == SANDBOX_LANDLOCK)
        return confinement_enter(&supervisor->confinement, kit->template.config, spec, &holds, err);
    if (supervisor->paths) {
        supervisor->confinement.holds = filter_with_exceptions(&holds, &spec->allowed_calls);
        return 0;
    }
    if (holds.len)
        supervisor->calls_fd = filter_load_holds(&holds, &spec->allowed_calls, err);
    return supervisor->calls_fd < 0 && kit->level != SANDBOX_OFF ? -1 : 0;
}

static int isolate(struct init_kit *kit, struct supervisor *supervisor, struct error *err)
{
    const struct sandbox_config *config = kit->template.config;
    const struct sandbox_spec *spec = supervisor->spec;
    bool full = kit->level == SANDBOX_FULL;
    if (full && spares_enter(&kit->spares, spec->net, err) < 0)
        return -1;
    if (spec->follows_paths && !(supervisor->paths = paths_open(config, spec, err)))
        return -1;
    supervisor->scratch_fd = full                ? view_enter(&kit->template, spec, err)
                             : supervisor->paths ? upper_make_scratch(config, spec, err)
                                                 : copy_make(config, spec, err);
    supervisor->scratch_on_disk = !full || kit->template.scratch_on_disk;
    /* The rules come first, as a root agent's trees are closed to the tests' user. */
    if (supervisor->scratch_fd < 0 ||
        (supervisor->paths && paths_enter(supervisor->paths, supervisor->scratch_fd, err) < 0) ||
        (kit->level == SANDBOX_LANDLOCK &&
         rules_make(&supervisor->confinement.rules, config, spec, err) < 0) ||
        become_test_user(config, spec, err) < 0)
        return -1;
    /* After a change of uid, no child can be traced until it is dumpable again. */
    prctl(PR_SET_DUMPABLE, 1);
    /* This user namespace owns none of the others, so nothing in it can change a mount. */
    if ((full && spares_enter_user(&kit->spares, spec->limits.processes, err) < 0) ||
        drop_capabilities(err) < 0)
        return -1;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || setsid() < 0)
        return error_set(err, errno, "cannot set up the test's parent");
    return set_up_holds(kit, supervisor, err);
}

/* Blocks every signal, and gives a descriptor on which SIGCHLD arrives. */
static int take_signals(void)
{
    sigset_t set;
    sigfillset(&set);
    sigprocmask(SIG_SETMASK, &set, NULL);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void await_room(int *gate_fd)
{
    if (*gate_fd >= 0)
        (void)!read(*gate_fd, &(char){ 0 }, 1);
    fd_close(gate_fd);
}

/* Any other order, or the agent's end, means that the test is not to run. */
static void await_start(int channel_fd)
{
    struct init_order order;
    if (fd_receive(channel_fd, &order, sizeof order, NULL, 0) <= 0 || order.target != ORDER_START)
        _exit(1);
}

static int start(struct supervisor *supervisor, int stdio[3], struct error *err)
{
    /* A root agent will read below this folder. It is opened without following links, since at the
     * weaker levels any test could put one in its place. */
    const char *written = supervisor->spec->level == SANDBOX_FULL ? "upper" : "root";
    auto_close int written_fd =
        file_open_beneath(supervisor->scratch_fd, written, O_RDONLY | O_DIRECTORY, 0);
    if (written_fd < 0)
        return error_set(err, errno, "cannot open the scratch space");
    opens_watch(&supervisor->opens, supervisor->spec, supervisor->channel_fd);
    await_start(supervisor->channel_fd);
    if (launch_test(supervisor, stdio, err) < 0)
        return -1;
    /* The outputs stay open: the test's end is reported anyway, and each hang-up would wake the
     * agent. */
    fd_close(&stdio[0]);
    report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_STARTED }, written_fd);
    return 0;
}

static _Noreturn void give_up(int channel_fd, const struct error *err)
{
    report_error(channel_fd, err);
    _exit(1);
}

void init_main(struct init_kit *kit, int channel_fd, int memory_limit_fd)
{
    struct sandbox_spec spec;
    struct error err;
    int fds[TEST_FDS];
    struct supervisor supervisor = {
        .spec = &spec, .channel_fd = channel_fd, .calls_fd = -1, .memory_limit_fd = memory_limit_fd
    };
    if (kit->last_pid_fd >= 0)
        (void)!pwrite(kit->last_pid_fd, kit->last_pid, strlen(kit->last_pid), 0);
    fd_close(&kit->last_pid_fd);
    supervisor.children_fd = take_signals();
    if (supervisor.children_fd < 0 || spec_receive(channel_fd, &spec, fds) < 0) {
        error_format(&err, errno, "cannot set up the test's parent");
        give_up(channel_fd, &err);
    }
    supervisor.tracer.core = (struct core){ spec.core_max_bytes, fds[TEST_CORE], channel_fd };
    await_room(&fds[TEST_ROOM_GATE]);
    if (isolate(kit, &supervisor, &err) < 0 || start(&supervisor, &fds[TEST_STDIN], &err) < 0)
        give_up(channel_fd, &err);
    /* The denials then hold for whatever the init starts, too. With no listener they give ENOSYS.
     */
    if (supervisor.paths)
        close(filter_load_holds(&kit->holds, &spec.allowed_calls, &err));
    supervise(&supervisor);
    spares_return(&kit->spares);
    _exit(0);
}

void init_rehearse(struct init_kit *kit, int channel_fd)
{
    struct sandbox_spec spec = {
        .tree = "empty", .base = "", .fetched = "", .home = "", .scratch = "rehearsal"
    };
    struct supervisor supervisor = { .spec = &spec };
    struct error err;
    if (isolate(kit, &supervisor, &err) < 0)
        give_up(channel_fd, &err);
    _exit(0);
}
