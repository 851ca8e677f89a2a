/* The new process shares the init's memory until exec, which saves copying the page tables. So it
 * makes only plain system calls, and the init does nothing but wait meanwhile. */
#include "sandbox/launch.h"

#include "base/clock.h"
#include "base/fd.h"
#include "sandbox/channel.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ON_BORROWED_STACK __attribute__((no_sanitize_address))

/* ThreadSanitizer takes every clone() for a fork, and breaks if the memory is shared. */
#ifdef __SANITIZE_THREAD__
#define CLONE_FLAGS SIGCHLD
#else
#define CLONE_FLAGS (CLONE_VM | SIGCHLD)
#endif

enum {
    STACK_BYTES = 256 * 1024,
    SCRIPT_PEEK_BYTES = 128
};

struct launch {
    const struct sandbox_spec *spec;
    const struct confinement *confinement; /* or NULL */
    char *program;
    struct strings arguments, shell_arguments;
    bool is_plain_script; /* known beforehand if paths are followed */
    int stdio[3], terminal_fd, errors_fd;
    int go_fd; /* an eventfd, on which the new process waits until it is traced */
};

static ON_BORROWED_STACK void set_soft_limit(int resource, uint64_t value)
{
    struct rlimit limit;
    if (value && getrlimit((__rlimit_resource_t)resource, &limit) == 0) {
        limit.rlim_cur = SMALLER(value, limit.rlim_max);
        (void)setrlimit((__rlimit_resource_t)resource, &limit);
    }
}

static ON_BORROWED_STACK void set_limits(const struct sandbox_spec *spec)
{
    set_soft_limit(RLIMIT_STACK, spec->limits.stack_bytes);
    set_soft_limit(RLIMIT_NOFILE, spec->limits.open_files);
    /* A limit of exactly 1 also stops dumps to a core_pattern pipe, which 0 does not. */
    set_soft_limit(RLIMIT_CORE, 1);
    /* Processes are counted for each user namespace since Linux 5.14. The init is one of them. */
    rlim_t processes = spec->limits.processes + 1;
    if (spec->limits.processes && spec->level == SANDBOX_FULL)
        (void)setrlimit(RLIMIT_NPROC, &(struct rlimit){ processes, processes });
}

/* As a shell decides it: a file with no #! line is a script unless its first line is binary. */
static ON_BORROWED_STACK bool is_plain_script(const char *path)
{
    char start[SCRIPT_PEEK_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, start, sizeof start);
    errno = ENOEXEC;
    for (ssize_t i = 0; i < size && start[i] != '\n'; i++)
        if (start[i] == 0 || start[i] == 0x7f)
            return false;
    return size >= 0;
}

/* Until the end of this, the new process shares the init's descriptors, so that the init has the
 * one for held calls. Its number goes through the pipe, or else a negative errno. */
static ON_BORROWED_STACK bool confine_self(const struct launch *launch)
{
    int calls_fd = -1;
    if (launch->spec->level != SANDBOX_LANDLOCK ||
        syscall(SYS_landlock_restrict_self, launch->confinement->rules.test_fd, 0) == 0)
        calls_fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                                &launch->confinement->holds);
    /* This closes nothing. Containers deny unshare(), whatever its flags. */
    if (calls_fd < 0 || syscall(SYS_close_range, ~0U, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        calls_fd = -errno;
    return syscall(SYS_write, launch->errors_fd, &calls_fd, sizeof calls_fd) > 0 && calls_fd >= 0;
}

static ON_BORROWED_STACK void execute(const char *program, char *const *arguments,
                                      char *const *environment)
{
    syscall(SYS_execve, program, arguments, environment, 0L, 0L, (long)FILTER_OWN_CALL);
}

static ON_BORROWED_STACK int become_test(void *context)
{
    struct launch *launch = context;
    const struct sandbox_spec *spec = launch->spec;
    if (launch->confinement && !confine_self(launch))
        return 125;
    for (int i = 0; i < 3; i++)
        dup2(launch->stdio[i], i);
    if (launch->terminal_fd < 0)
        setpgid(0, 0);
    else if (setsid() >= 0)
        ioctl(launch->terminal_fd, TIOCSCTTY, 0);
    umask(spec->umask);
    set_limits(spec);
    eventfd_t go;
    if (syscall(SYS_read, launch->go_fd, &go, sizeof go) < 0)
        return 125;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    char *const *environment = (char *const *)strings_list(&spec->environment);
    execute(launch->program, launch->arguments.items, environment);
    if (errno == ENOEXEC &&
        (spec->follows_paths ? launch->is_plain_script : is_plain_script(spec->program)))
        execute("/bin/sh", launch->shell_arguments.items, environment);
    int cause = errno;
    return write(launch->errors_fd, &cause, sizeof cause) < 0 ? 125 : 127;
}

/* Hands the master side to the agent, and gives the other. */
static int open_terminal(const struct supervisor *supervisor, struct error *err)
{
    const struct sandbox_spec *spec = supervisor->spec;
    struct winsize size = { .ws_row = spec->terminal.rows, .ws_col = spec->terminal.columns };
    auto_close int master_fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    int fd = -1;
    if (master_fd < 0 || ioctl(master_fd, TIOCSPTLCK, &(int){ 0 }) < 0 ||
        ioctl(master_fd, TIOCSWINSZ, &size) < 0 ||
        (fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
        return error_set(err, errno, "cannot open a terminal");
    report_send(supervisor->channel_fd, &(struct report){ .kind = REPORT_TERMINAL }, master_fd);
    return fd;
}

static void describe(struct launch *launch, const struct sandbox_spec *spec, const int stdio[3])
{
    launch->spec = spec;
    launch->program = xstrdup(spec->program);
    strings_add_all(&launch->arguments, &spec->arguments);
    for (int i = 0; i < 3; i++)
        launch->stdio[i] = stdio[i] < 0 ? launch->terminal_fd : stdio[i];
    strings_add(&launch->shell_arguments, "/bin/sh");
    strings_add(&launch->shell_arguments, spec->program);
    for (size_t i = 1; i < spec->arguments.count; i++)
        strings_add(&launch->shell_arguments, spec->arguments.items[i]);
}

static _Noreturn void fail_exec(const struct supervisor *supervisor, int cause)
{
    report_send(supervisor->channel_fd,
                &(struct report){ .kind = REPORT_EXEC_FAILED, .value = cause }, -1);
    _exit(0);
}

/* The init can answer no held call until the exec is over, so it does for that exec what it would.
 */
static void prepare_exec(const struct supervisor *supervisor, struct launch *launch)
{
    int cause = paths_prepare_exec(supervisor->paths, &launch->program, &launch->arguments);
    if (cause)
        fail_exec(supervisor, cause);
    auto_free char *shell = xstrdup("/bin/sh");
    if ((launch->is_plain_script = is_plain_script(launch->program)))
        (void)paths_prepare_exec(supervisor->paths, &shell, &launch->shell_arguments);
}

static int await_confinement(struct supervisor *supervisor, int errors_fd, struct error *err)
{
    struct pollfd waits[] = { { errors_fd, POLLIN, 0 }, { supervisor->children_fd, POLLIN, 0 } };
    int calls_fd = -ESRCH;
    (void)TEMP_FAILURE_RETRY(poll(waits, COUNT_OF(waits), -1));
    if (waits[0].revents & POLLIN)
        (void)!read(errors_fd, &calls_fd, sizeof calls_fd);
    if (calls_fd < 0) {
        kill(supervisor->test_pid, SIGKILL);
        return error_set(err, -calls_fd, "cannot put the test under Landlock and the filter");
    }
    supervisor->calls_fd = calls_fd;
    return 0;
}

/* Gives the exec's error, 0, or -1 if the process was killed while it was not yet the test. A
 * signal may stop it on its way; that counts as a start. */
static int await_exec(const struct supervisor *supervisor, int errors_fd)
{
    struct pollfd waits[] = { { errors_fd, POLLIN, 0 }, { supervisor->children_fd, POLLIN, 0 } };
    int cause = 0;
    (void)TEMP_FAILURE_RETRY(poll(waits, COUNT_OF(waits), -1));
    if ((waits[0].revents & POLLIN) && read(errors_fd, &cause, sizeof cause) > 0)
        return cause;
    /* A traced process stops before it dies, which raises SIGCHLD. Without that signal it is alive,
     * and /proc need not be read. */
    bool may_be_dead = waits[1].revents || supervisor->untraced || supervisor->spec->no_evidence;
    return may_be_dead && process_was_killed_before_exec(supervisor->test_pid) ? -1 : 0;
}

int launch_test(struct supervisor *supervisor, const int stdio[3], struct error *err)
{
    static _Alignas(16) char stack[STACK_BYTES];
    static struct launch launch = { .terminal_fd = -1 };
    const struct sandbox_spec *spec = supervisor->spec;
    if (supervisor->paths ? (errno = paths_enter_folder(supervisor->paths, spec->cwd)) != 0
                          : chdir(spec->cwd) < 0)
        return error_set(err, errno, "cannot enter the working folder %s", spec->cwd);
    auto_close int terminal_fd = -1;
    if (spec->terminal.rows &&
        (launch.terminal_fd = terminal_fd = open_terminal(supervisor, err)) < 0)
        return -1;
    describe(&launch, spec, stdio);
    if (supervisor->paths)
        prepare_exec(supervisor, &launch);
    if (supervisor->confinement.holds.len)
        launch.confinement = &supervisor->confinement;
    if (spec->level == SANDBOX_LANDLOCK && terminal_fd >= 0)
        rules_allow_terminal(&supervisor->confinement.rules, terminal_fd);
    leftovers_init(&supervisor->leftovers, launch.stdio, terminal_fd);
    int ends[2];
    auto_close int go_fd = launch.go_fd = eventfd(0, EFD_CLOEXEC);
    if (go_fd < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot start a process");
    auto_close int errors_fd = ends[0];
    launch.errors_fd = ends[1];
    supervisor->test_pid = clone(become_test, stack + sizeof stack,
                                 CLONE_FLAGS | (launch.confinement ? CLONE_FILES : 0), &launch);
    if (supervisor->test_pid < 0)
        return error_set(err, errno, "cannot start a process");
    if (launch.confinement && await_confinement(supervisor, errors_fd, err) < 0)
        return -1;
    fd_close(&ends[1]);

    /* Only the filter tells the init that a test's own debugger wants to attach. Without the
     * filter, tracing would lock that debugger out. */
    if ((!spec->no_evidence || supervisor->paths) &&
        (supervisor->calls_fd < 0 || tracer_start(&supervisor->tracer, supervisor->test_pid) < 0))
        supervisor->untraced = true;
    if (supervisor->paths && supervisor->untraced) {
        error_format(err, errno, "cannot trace the test, which following its paths needs");
        kill(supervisor->test_pid, SIGKILL);
        return -1;
    }
    /* The test has this process's uid, and must not trace it or open its descriptors. */
    prctl(PR_SET_DUMPABLE, 0);
    supervisor->started_us = clock_us();
    eventfd_write(go_fd, 1);
    int cause = await_exec(supervisor, errors_fd);
    if (cause < 0)
        return error_set(err, 0, "something killed the test's process before it had started");
    if (cause)
        fail_exec(supervisor, cause);
    return 0;
}
