#include "base/process.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/units.h"

#include <fcntl.h>
#include <signal.h>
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

pid_t process_fork(const int fds[3])
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    signals_reset();
    setsid();
    int copies[3];
    for (int i = 0; i < 3; i++)
        copies[i] =
            fds[i] < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC) : fcntl(fds[i], F_DUPFD_CLOEXEC, 3);
    for (int i = 0; i < 3; i++)
        if (dup2(copies[i], i) < 0)
            _exit(125);
    fd_close_others(NULL, 0);
    return 0;
}

pid_t process_spawn(const char *const *argv, const int fds[3])
{
    pid_t pid = process_fork(fds);
    if (pid != 0)
        return pid;
    execvp(argv[0], (char *const *)argv);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(127);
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
