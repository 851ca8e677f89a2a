/* Tries what its arguments name, and prints "NAME ok" or "NAME ERRNO" for each. Some take a value,
 * as in "connect=8080". */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <mqueue.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/ptrace.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    FORKS_MAX = 200,
    MIB = 1024 * 1024
};

static const char *value;

static int number(void)
{
    return (int)strtol(value, NULL, 0);
}

static struct sockaddr_in loopback_port(void)
{
    return (struct sockaddr_in){ AF_INET, htons((uint16_t)number()), { htonl(INADDR_LOOPBACK) } };
}

static long try_connect(void)
{
    struct sockaddr_in address = loopback_port();
    return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address);
}

static long try_abstract(void)
{
    struct sockaddr_un address = { AF_UNIX };
    int size = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", value);
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address,
                   (socklen_t)(sizeof address.sun_family + 1 + (size_t)size));
}

/* The server closes first, which leaves its port in TIME_WAIT. */
static long try_serve(void)
{
    struct sockaddr_in address = loopback_port();
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) < 0 || listen(listener, 1) < 0 ||
        try_connect() < 0)
        return -1;
    return close(accept(listener, NULL, NULL));
}

static long try_socketpair(void)
{
    return socketpair((int)strtol(value, NULL, 0), SOCK_DGRAM, 0, (int[2]){ 0 });
}

static long try_socket(void)
{
    return syscall(SYS_socket, strtol(value, NULL, 0), (long)SOCK_DGRAM, 0L);
}

static long try_memfd(void)
{
    int fd = memfd_create("code", 0);
    return fd < 0 || ftruncate(fd, 4096) < 0 ||
                   mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0) == MAP_FAILED
               ? -1
               : 0;
}

static long try_comm(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/comm", gettid());
    return write(open(path, O_WRONLY), "cuda-worker", 11);
}

static long try_mempolicy(void)
{
    return syscall(SYS_get_mempolicy, NULL, NULL, 0L, NULL, 0L);
}

static long try_pty(void)
{
    int master, other;
    return openpty(&master, &other, NULL, NULL, NULL);
}

static long try_shmget(void)
{
    return shmget(number(), 4096, IPC_CREAT | IPC_EXCL | 0600);
}

static long try_msgget(void)
{
    return msgget(number(), IPC_CREAT | IPC_EXCL | 0600);
}

static long try_semget(void)
{
    return semget(number(), 1, IPC_CREAT | IPC_EXCL | 0600);
}

static long try_mq_open(void)
{
    char name[32];
    snprintf(name, sizeof name, "/rrun-test-%d", (int)number());
    return mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL);
}

static long try_read(void)
{
    char byte;
    int fd = open(value, O_RDONLY);
    return fd < 0 ? -1 : read(fd, &byte, 1);
}

static long try_write(void)
{
    return open(value, O_WRONLY | O_CREAT, 0600);
}

static long try_signal(void)
{
    return kill(number(), 0);
}

static long try_trace_parent(void)
{
    return ptrace(PTRACE_SEIZE, getppid(), 0L, 0L);
}

static long try_capability(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct held[2] = { { 0 } };
    syscall(SYS_capget, &header, held);
    errno = EPERM;
    return held[0].permitted || held[1].permitted ? 0 : -1;
}

static long try_unshare(void)
{
    return unshare(number());
}

static long try_clone(void)
{
    long pid = syscall(SYS_clone, (long)(number() | SIGCHLD), 0L, 0L, 0L, 0L);
    if (pid == 0)
        _exit(0);
    return pid;
}

static long try_mount(void)
{
    return mount("none", "/tmp", "tmpfs", 0, NULL);
}

/* With these arguments, each fails in the kernel too, but with another error. */
static long try_call(void)
{
    static const struct {
        const char *name;
        long number;
    } calls[] = { { "bpf", SYS_bpf },
                  { "clone3", SYS_clone3 },
                  { "io_uring_setup", SYS_io_uring_setup },
                  { "keyctl", SYS_keyctl },
                  { "perf_event_open", SYS_perf_event_open },
                  { "setns", SYS_setns },
                  { "process_madvise", SYS_process_madvise } };
    for (size_t i = 0; i < sizeof calls / sizeof calls[0]; i++)
        if (strcmp(value, calls[i].name) == 0)
            return syscall(calls[i].number, -1L, 0L, 0L, 0L, 0L, 0L);
    abort();
}

/* The children wait, and there are never more than FORKS_MAX. */
static long try_forks(void)
{
    for (int i = 0; i < FORKS_MAX; i++) {
        pid_t pid = fork();
        if (pid == 0)
            _exit(pause());
        if (pid < 0)
            return -1;
    }
    return 0;
}

/* Every process keeps trying to double, which would end at 256 of them. */
static long try_doubling(void)
{
    for (int i = 0; i < 8; i++)
        while (fork() < 0)
            usleep(20000);
    return pause();
}

static long try_reserve(void)
{
    return mmap(NULL, (size_t)number() * MIB, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED
               ? -1
               : 0;
}

static long try_use(void)
{
    return mmap(NULL, (size_t)number() * MIB, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED
               ? -1
               : 0;
}

static long try_rename(void)
{
    char from[256] = "";
    snprintf(from, sizeof from, "%.*s", (int)strcspn(value, ":"), value);
    return rename(from, value + strlen(from) + 1);
}

static long try_wait(void)
{
    char byte;
    return read(STDIN_FILENO, &byte, 1);
}

static long try_hang(void)
{
    return pause();
}

#define ATTEMPT(name)                                                                              \
    {                                                                                              \
#name, try_##name                                                                          \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        long (*run)(void);
    } attempts[] = { ATTEMPT(connect), ATTEMPT(abstract),     ATTEMPT(serve),
                     ATTEMPT(socket),  ATTEMPT(socketpair),   ATTEMPT(memfd),
                     ATTEMPT(comm),    ATTEMPT(mempolicy),    ATTEMPT(pty),
                     ATTEMPT(shmget),  ATTEMPT(read),         ATTEMPT(write),
                     ATTEMPT(signal),  ATTEMPT(trace_parent), ATTEMPT(capability),
                     ATTEMPT(unshare), ATTEMPT(clone),        ATTEMPT(mount),
                     ATTEMPT(call),    ATTEMPT(forks),        ATTEMPT(doubling),
                     ATTEMPT(reserve), ATTEMPT(use),          ATTEMPT(rename),
                     ATTEMPT(wait),    ATTEMPT(hang),         ATTEMPT(msgget),
                     ATTEMPT(semget),  ATTEMPT(mq_open) };
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int i = 1; i < argc; i++) {
        size_t size = strcspn(argv[i], "="), at = 0;
        while (strlen(attempts[at].name) != size || strncmp(argv[i], attempts[at].name, size) != 0)
            if (++at == sizeof attempts / sizeof attempts[0])
                return 64;
        value = argv[i] + size + (argv[i][size] != 0);
        printf("%s %s\n", argv[i], attempts[at].run() < 0 ? strerrorname_np(errno) : "ok");
    }
    return 0;
}
