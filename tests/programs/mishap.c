/* Dies, hangs or handles signals in the ways that its arguments name, one after another. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    STORM_FAULTS = 20000
};

static volatile int *volatile wild = (int *)0x1230;
static volatile sig_atomic_t handled;
static char *page;

static int write_wild(void)
{
    *wild = 1; /* the wild write */
    return 0;
}

static int segv(void)
{
    printf("still in the buffer\n");
    return write_wild();
}

static int aborts(void)
{
    abort();
}

static int calls_null(void)
{
    int (*volatile nothing)(void) = NULL;
    return nothing() + 1; /* NOLINT: the point of it */
}

static int overflows(void)
{
    volatile char room[256] = { 0 };
    return handled ? 0 : overflows() + room[0];
}

static void abort_at_exit(void)
{
    abort();
}

static int exits_badly(void)
{
    printf("success\n");
    return atexit(abort_at_exit);
}

static void *crash_thread(void *started)
{
    prctl(PR_SET_NAME, "worker");
    pthread_barrier_wait(started);
    write_wild();
    return NULL;
}

static int run_thread(void *(*body)(void *started))
{
    pthread_t thread;
    pthread_barrier_t started;
    pthread_barrier_init(&started, NULL, 2);
    pthread_create(&thread, NULL, body, &started);
    pthread_barrier_wait(&started);
    return pthread_join(thread, NULL);
}

static int thread_crashes(void)
{
    return run_thread(crash_thread);
}

static void join_at_exit(void)
{
    thread_crashes();
}

static int thread_crashes_at_exit(void)
{
    return atexit(join_at_exit);
}

static void raise_again(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static int handler_raises_again(void)
{
    static char stack[64 * 1024];
    sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL);
    sigaction(SIGSEGV,
              &(struct sigaction){ .sa_handler = raise_again, .sa_flags = SA_ONSTACK | SA_NODEFER },
              NULL);
    return write_wild();
}

/* As a GPU driver does to move a page: any other fault goes to the default action. */
static void migrate_page(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (info->si_addr == page)
        mprotect(page, PAGE_BYTES, PROT_READ | PROT_WRITE);
    else
        signal(number, SIG_DFL);
    handled++;
}

static int storm(void)
{
    page = mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = migrate_page, .sa_flags = SA_SIGINFO },
              NULL);
    for (int i = 0; i < STORM_FAULTS; i++) {
        mprotect(page, PAGE_BYTES, PROT_NONE);
        *(volatile char *)page = 1;
    }
    return handled != STORM_FAULTS;
}

static int storm_then_segv(void)
{
    return storm() || write_wild();
}

static int storm_then_abort(void)
{
    return storm() || aborts();
}

static int death_tests(void)
{
    for (int i = 0; i < 20; i++) {
        int status;
        pid_t pid = fork();
        if (pid == 0)
            _exit(i % 2 ? aborts() : write_wild());
        if (waitpid(pid, &status, 0) != pid || !WIFSIGNALED(status) ||
            WTERMSIG(status) != (i % 2 ? SIGABRT : SIGSEGV))
            return 1;
    }
    return 0;
}

static int stops_and_continues(void)
{
    int status;
    pid_t pid = fork();
    if (pid == 0)
        _exit(raise(SIGSTOP) + 7);
    if (waitpid(pid, &status, WUNTRACED) != pid || !WIFSTOPPED(status) ||
        waitpid(pid, &status, WNOHANG) != 0)
        return 1;
    kill(pid, SIGCONT);
    return waitpid(pid, &status, 0) != pid || WEXITSTATUS(status) != 7;
}

/* SIGCHLD is ignored, so it must not end the wait. */
static int waits_through_ignored_signals(void)
{
    int ends[2], waiter = epoll_create1(0);
    struct epoll_event event = { .events = EPOLLIN };
    if (pipe(ends) < 0 || epoll_ctl(waiter, EPOLL_CTL_ADD, ends[0], &event) < 0)
        return 2;
    if (fork() == 0) {
        for (int i = 0; i < 50 && kill(getppid(), SIGCHLD) == 0; i++)
            usleep(1000);
        _exit(0);
    }
    close(ends[1]);
    return epoll_wait(waiter, &event, 1, -1) != 1 || wait(NULL) < 0;
}

/* The signals go on until the wait has ended. */
static int times_out_through_ignored_signals(void)
{
    struct epoll_event event;
    pid_t pid = fork();
    while (pid == 0 && kill(getppid(), SIGWINCH) == 0)
        usleep(10000);
    if (pid == 0)
        _exit(0);
    int ready = epoll_wait(epoll_create1(0), &event, 1, 300);
    return kill(pid, SIGKILL) < 0 || wait(NULL) < 0 || ready != 0;
}

static void count(int number)
{
    handled += number != 0;
}

static void do_nothing(int number)
{
    (void)number;
}

static void start_timer(long period_us, void (*handler)(int), int flags)
{
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, period_us }, { 0, period_us } }, NULL);
}

/* rename() waits for the sandbox, and no signal would make it fail outside it. */
static int calls_under_a_timer(void)
{
    start_timer(4000, count, 0);
    while (handled < 40)
        if (signal(SIGSEGV, count) == SIG_ERR || rename("/tmp", "/tmp") < 0)
            return 1;
    return 0;
}

static int is_traced(void)
{
    char line[64] = "";
    FILE *status = fopen("/proc/thread-self/status", "re");
    while (status && fgets(line, sizeof line, status) && !strstr(line, "TracerPid"))
        continue;
    return status && fclose(status) == 0 && !strstr(line, "\t0");
}

static int tells_if_traced(void)
{
    return puts(is_traced() ? "traced" : "free") < 0;
}

static int stop_timer(void)
{
    return setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

/* The ways that begin with `free_` go on until the tracer has stepped back, or give up. */
static int is_still_traced(void)
{
    if (clock() > 3 * CLOCKS_PER_SEC)
        exit(2);
    return is_traced();
}

static int free_by_timer(void)
{
    start_timer(100, do_nothing, 0);
    while (is_still_traced())
        continue;
    return 0;
}

static int free_by_restarting_timer(void)
{
    start_timer(100, do_nothing, SA_RESTART);
    while (is_still_traced())
        continue;
    return 0;
}

static int free_by_ignored_timer(void)
{
    start_timer(100, SIG_IGN, 0);
    while (is_still_traced())
        continue;
    return 0;
}

static int free_by_raising(void)
{
    signal(SIGFPE, do_nothing);
    while (is_still_traced())
        raise(SIGFPE);
    return 0;
}

static int free_by_faults(void)
{
    while (!storm() && is_still_traced())
        handled = 0;
    return 0;
}

static void *look_for_tracer(void *traced)
{
    *(int *)traced = is_still_traced();
    return NULL;
}

static int free_by_threads(void)
{
    pthread_t thread;
    for (int traced = 1; traced;)
        if (pthread_create(&thread, NULL, look_for_tracer, &traced) || pthread_join(thread, NULL))
            return 1;
    return 0;
}

/* Like a test with a sandbox of its own, it dies of a call that it never makes. */
static int filters_itself(void)
{
    struct sock_filter code[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code });
}

static int resets_handler(void)
{
    return signal(SIGSEGV, SIG_DFL) == SIG_ERR;
}

static int handles_once(void)
{
    return sigaction(
        SIGSEGV, &(struct sigaction){ .sa_handler = count, .sa_flags = (int)SA_RESETHAND }, NULL);
}

static stack_t first_stack; /* a sanitizer has one */

static int sees_default_actions(void)
{
    struct sigaction old;
    stack_t stack;
    if (sigaltstack(NULL, &stack) < 0 || stack.ss_sp != first_stack.ss_sp)
        return 1;
    return sigaction(SIGABRT, NULL, &old) || old.sa_handler != SIG_DFL ||
           old.sa_flags & SA_SIGINFO || signal(SIGSEGV, count) != SIG_DFL ||
           signal(SIGSEGV, SIG_DFL) != count || signal(SIGSEGV, SIG_DFL) != SIG_DFL;
}

static int dies_while_suspended(void)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    raise(SIGILL);
    sigdelset(&signals, SIGILL);
    sigsuspend(&signals);
    return 0;
}

static int renames(void)
{
    for (int i = 0; i < 300; i++)
        if (rename("/tmp", "/tmp") < 0)
            return 1;
    return 0;
}

static int starts_crashing_child(void)
{
    int status;
    pid_t pid = stop_timer() < 0 ? -1 : fork();
    if (pid == 0)
        _exit(execl("/proc/self/exe", "mishap", "thread_crashes", NULL));
    return waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) ? 3 : 1;
}

static void *spin(void *started)
{
    prctl(PR_SET_NAME, "spinner");
    pthread_barrier_wait(started);
    for (struct timespec now; !handled;)
        clock_gettime(CLOCK_MONOTONIC, &now);
    return NULL;
}

static int hangs(void)
{
    printf("before the hang\n");
    return run_thread(spin);
}

/* A parent waits for a vfork child as it would for a driver: with no way to interrupt it. */
static int sleeps_uninterruptibly(void)
{
    if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0L, 0L, 0L, 0L) == 0)
        pause();
    return 1;
}

/* The child is one that the sandbox does not trace, so a scenario can. */
static int hangs_with_untraced_child(void)
{
    if (syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0L, 0L, 0L, 0L) == 0)
        prctl(PR_SET_NAME, "untraced");
    return pause();
}

static int breaks(void)
{
#ifdef __x86_64__
    __asm__ volatile("int3");
#else
    __asm__ volatile("brk #0xf000");
#endif
    return 0;
}

#define WAY(name)                                                                                  \
    {                                                                                              \
#name, name                                                                                \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(void);
    } ways[] = { WAY(segv),
                 WAY(aborts),

                 WAY(calls_null),
                 WAY(overflows),
                 WAY(exits_badly),
                 WAY(thread_crashes),
                 WAY(thread_crashes_at_exit),
                 WAY(handler_raises_again),
                 WAY(storm),
                 WAY(storm_then_segv),
                 WAY(storm_then_abort),
                 WAY(death_tests),
                 WAY(stops_and_continues),
                 WAY(waits_through_ignored_signals),
                 WAY(times_out_through_ignored_signals),
                 WAY(calls_under_a_timer),
                 WAY(free_by_timer),
                 WAY(free_by_restarting_timer),
                 WAY(free_by_ignored_timer),
                 WAY(free_by_raising),
                 WAY(free_by_faults),
                 WAY(free_by_threads),
                 WAY(filters_itself),
                 WAY(resets_handler),
                 WAY(handles_once),
                 WAY(sees_default_actions),
                 WAY(dies_while_suspended),
                 WAY(renames),
                 WAY(starts_crashing_child),
                 WAY(hangs),
                 WAY(sleeps_uninterruptibly),
                 WAY(hangs_with_untraced_child),
                 WAY(breaks),
                 WAY(tells_if_traced) };
    int code = sigaltstack(NULL, &first_stack);
    for (int next = 1; next < argc && !code; next++) {
        size_t i = 0;
        while (i < sizeof ways / sizeof ways[0] && strcmp(argv[next], ways[i].name) != 0)
            i++;
        code = i < sizeof ways / sizeof ways[0] ? ways[i].run() : 64;
    }
    return code;
}
