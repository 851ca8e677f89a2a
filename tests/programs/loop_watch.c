/* loop_watch LOG own|all PROGRAM...: becomes the program, and times its event loop from outside.
 *
 * A stall is the time from the end of one epoll wait to the start of the next. Each new longest one
 * is appended to LOG as "MICROSECONDS ARGUMENT", with the process's first argument. With `all`,
 * the program's descendants are watched too; with `own`, they cannot use epoll.
 *
 * A seccomp filter stops a process only at those waits, so its other work runs at full speed. Time
 * without a core and the tracer's own delay count as stall, so the figures are upper bounds. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    LOOPS_MAX = 256,
    SYSCALL_STOP = SIGTRAP | 0x80
};

struct loop {
    pid_t pid;
    long woke_us, longest_us;
};

static long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static struct loop *loop_of(pid_t pid)
{
    static struct loop loops[LOOPS_MAX];
    for (struct loop *loop = loops; loop < loops + LOOPS_MAX; loop++)
        if (!loop->pid || loop->pid == pid) {
            loop->pid = pid;
            return loop;
        }
    _exit(1);
}

static void on_wait(struct loop *loop, int log_fd)
{
    long stall_us = now_us() - loop->woke_us;
    if (!loop->woke_us || stall_us <= loop->longest_us)
        return;
    loop->longest_us = stall_us;
    char path[64], words[4096] = "";
    snprintf(path, sizeof path, "/proc/%d/cmdline", loop->pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    (void)!read(fd, words, sizeof words - 2);
    close(fd);
    dprintf(log_fd, "%ld %s\n", stall_us, words + strlen(words) + 1);
}

static void trace(int log_fd)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status))
            continue;
        int event = status >> 16;
        if (event == PTRACE_EVENT_SECCOMP) {
            on_wait(loop_of(pid), log_fd);
            ptrace(PTRACE_SYSCALL, pid, 0L, 0L);
        } else if (WSTOPSIG(status) == SYSCALL_STOP) {
            loop_of(pid)->woke_us = now_us();
            ptrace(PTRACE_CONT, pid, 0L, 0L);
        } else {
            ptrace(PTRACE_CONT, pid, 0L, event ? 0L : (long)WSTOPSIG(status));
        }
    }
}

static int stop_at_waits(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_epoll_wait, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_epoll_pwait, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_epoll_pwait2, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
    };
    struct sock_fprog filter = { sizeof steps / sizeof *steps, steps };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0
               ? -1
               : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int count, char **words)
{
    int ready[2], log_fd = count > 3 ? open(words[1], O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (log_fd < 0 || pipe2(ready, O_CLOEXEC) < 0)
        return 2;
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC;
    if (strcmp(words[2], "all") == 0)
        options |= PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    pid_t program = getpid();
    prctl(PR_SET_PTRACER, program);
    if (fork() == 0) {
        for (int fd = 0; fd < 3; fd++)
            close(fd);
        if (ptrace(PTRACE_SEIZE, program, 0L, options) == 0 && write(ready[1], "", 1) == 1)
            trace(log_fd);
        return 0;
    }
    close(ready[1]);
    if (read(ready[0], &(char){ 0 }, 1) == 1 && stop_at_waits() == 0)
        execvp(words[3], words + 3);
    fprintf(stderr, "loop_watch: cannot trace or run %s\n", words[3]);
    return 2;
}
