#include "base/process.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/units.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CAPTURE_MAX_BYTES = 1024 * 1024 * 1024
};

struct signal_name signal_name_of(int signal_number)
{
    struct signal_name name;
    const char *known = sigabbrev_np(signal_number);
    if (known)
        snprintf(name.text, sizeof name.text, "SIG%s", known);
    else
        snprintf(name.text, sizeof name.text, "SIG%d", signal_number);
    return name;
}

static void signals_reset(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void process_die_by(int signal_number)
{
    prctl(PR_SET_DUMPABLE, 0);
    signals_reset();
    kill(getpid(), signal_number);
    _exit(128 + signal_number); /* pid 1 cannot die by its own signal */
}

/* These give an errno value, as posix_spawn() does. `copies` gets descriptors to close after it. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, const int fds[3], int copies[3])
{
    int code = 0;
    for (int i = 0; i < 3 && !code; i++) {
        int fd = fds[i];
        /* An earlier step would have replaced it in the child. */
        if (fd >= 0 && fd < i && (fd = copies[i] = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
            return errno;
        code = fd < 0 ? posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0)
                      : posix_spawn_file_actions_adddup2(actions, fd, i);
    }
    return code ? code : posix_spawn_file_actions_addclosefrom_np(actions, 3);
}

static void plan_signals_and_session(posix_spawnattr_t *attributes)
{
    sigset_t all, none;
    /* sigfillset() leaves glibc's own two signals out, and the child would then ignore them. */
    memset(&all, 0xff, sizeof all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
}

pid_t process_spawn_as(const char *program, const char *const *argv, const char *const *variables,
                       const int fds[3])
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    plan_signals_and_session(&attributes);
    pid_t pid = -1;
    int copies[3] = { -1, -1, -1 }, code = plan_descriptors(&actions, fds, copies);
    if (!code)
        code = posix_spawnp(&pid, program, &actions, &attributes, (char *const *)argv,
                            (char *const *)variables);
    for (int i = 0; i < 3; i++)
        fd_close(&copies[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = code;
    return code ? -1 : pid;
}

pid_t process_spawn(const char *const *argv, const int fds[3])
{
    pid_t pid = process_spawn_as(argv[0], argv, (const char *const *)environ, fds);
    if (pid >= 0 || errno != ENOEXEC)
        return pid;
    /* Unlike execvp(), posix_spawnp() does not give a script without a #! line to the shell. */
    auto_strings struct strings words = { 0 };
    strings_split(&words, "sh,-c,exec \"$0\" \"$@\"", ",");
    for (; *argv; argv++)
        strings_add(&words, *argv);
    return process_spawn_as("/bin/sh", strings_list(&words), (const char *const *)environ, fds);
}

int process_capture(const char *const *argv, uint64_t timeout_ms, struct buffer *out,
                    struct error *err)
{
    int ends[2];
    auto_close int errors_fd = fd_from_memory("stderr", "", 0);
    if (errors_fd < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "cannot run %s", argv[0]);
    auto_close int read_fd = ends[0];
    pid_t pid = process_spawn(argv, (int[]){ -1, ends[1], errors_fd });
    fd_close(&ends[1]);
    if (pid < 0)
        return error_set(err, errno, "cannot run %s", argv[0]);
    if (!fd_read_until(read_fd, clock_ms() + timeout_ms, CAPTURE_MAX_BYTES, out)) {
        kill(-pid, SIGKILL);
        if (out->size >= CAPTURE_MAX_BYTES)
            return error_set(err, 0, "%s printed over %s", argv[0],
                             units_show_size(CAPTURE_MAX_BYTES).text);
        return error_set(err, 0, "%s did not finish within %s", argv[0],
                         units_show_time(timeout_ms).text);
    }
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (status == 0)
        return 0;
    char said[1024] = "";
    if (pread(errors_fd, said, sizeof said - 1, 0) <= 0)
        return error_set(err, 0, "%s failed, and did not say why", argv[0]);
    return error_set(err, 0, "%s failed: %s", argv[0], string_trim(said));
}

char *process_own_path(void)
{
    return file_read_link(AT_FDCWD, "/proc/self/exe");
}
