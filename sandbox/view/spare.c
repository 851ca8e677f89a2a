#include "sandbox/view/spare.h"

#include "base/fd.h"
#include "sandbox/view/mounts.h"
#include "sandbox/view/network.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ROOMY_PROCESSES = 1000,
    QUEUE_BYTES = 16 * 1024, /* room for some forty spares */
    DOT_ENTRY_BYTES = 24     /* the least that getdents64() takes for an entry */
};

int spares_open(struct spares *spares, unsigned test_uid, struct error *err)
{
    /* A user namespace's own root may change the limits of an IPC namespace, in /proc/sys. */
    spares->may_return = test_uid != 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, spares->sockets) < 0)
        return error_set(err, errno, "cannot make a pair of sockets");
    /* Descriptors in flight are counted for each user. Once they outnumber a test's limit on open
     * files, often 1,024, that test can pass none of its own. */
    (void)setsockopt(spares->sockets[1], SOL_SOCKET, SO_SNDBUF, &(int){ QUEUE_BYTES }, sizeof(int));
    return 0;
}

static int open_queues(void)
{
    auto_close int fd = fsopen("mqueue", FSOPEN_CLOEXEC);
    auto_close int mount_fd = fd < 0 || fsconfig(fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
                                  ? -1
                                  : fsmount(fd, FSMOUNT_CLOEXEC, 0);
    return openat(mount_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int spares_enter(struct spares *spares, bool keeps_network, struct error *err)
{
    int *held = spares->held;
    spares->may_return &= !keeps_network;
    if (!keeps_network && fd_receive(spares->sockets[0], &(char){ 0 }, 1, held, SPARE_FDS) > 0 &&
        setns(held[SPARE_NETWORK], CLONE_NEWNET) == 0 && setns(held[SPARE_IPC], CLONE_NEWIPC) == 0)
        return 0;
    held[SPARE_USER] = -1;
    if (unshare(CLONE_NEWIPC) < 0)
        return error_set(err, errno, "cannot make an IPC namespace");
    if (keeps_network)
        return 0;
    held[SPARE_IPC] = open("/proc/self/ns/ipc", O_RDONLY | O_CLOEXEC);
    held[SPARE_QUEUES] = open_queues();
    if ((held[SPARE_NETWORK] = network_enter_new(err)) < 0)
        return -1;
    held[SPARE_TRAFFIC] = open("/proc/self/net/dev", O_RDONLY | O_CLOEXEC);
    held[SPARE_SOCKETS] = open("/proc/self/net/sockstat", O_RDONLY | O_CLOEXEC);
    return 0;
}

int spares_enter_user(struct spares *spares, uint64_t processes_max, struct error *err)
{
    int *fd = &spares->held[SPARE_USER];
    /* Processes are counted for each user namespace, and the init that handed this one on may still
     * be ending. A test with a tight limit would miss its place. */
    bool has_room = !processes_max || processes_max >= ROOMY_PROCESSES;
    if (*fd >= 0 && has_room && setns(*fd, CLONE_NEWUSER) == 0)
        return 0;
    fd_close(fd);
    if (namespace_enter_user(0, err) < 0)
        return -1;
    *fd = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
    return 0;
}

static bool counter_is_zero(int fd, const char *label)
{
    char text[1024] = "";
    const char *found = pread(fd, text, sizeof text - 1, 0) > 0 ? strstr(text, label) : NULL;
    return found && strtoull(found + strlen(label), NULL, 10) == 0;
}

static bool network_is_unused(const int held[SPARE_FDS])
{
    /* Both must be zero: a packet may have left a TIME_WAIT entry, and a socket can outlive its
     * process while it is in flight on another socket. */
    return counter_is_zero(held[SPARE_TRAFFIC], " lo:") &&
           counter_is_zero(held[SPARE_SOCKETS], "sockets: used");
}

/* Whether it lists nothing but "." and "..". A stream would cost four more system calls. */
static bool folder_is_bare(int fd)
{
    struct dirent64 entries[3];
    return lseek(fd, 0, SEEK_SET) == 0 &&
           getdents64(fd, entries, sizeof entries) == 2 * (ssize_t)DOT_ENTRY_BYTES;
}

static bool ipc_is_empty(int queues_fd)
{
    struct shm_info segments;
    struct msginfo messages;
    struct seminfo semaphores;
    return shmctl(0, SHM_INFO, (void *)&segments) >= 0 && !segments.used_ids &&
           msgctl(0, MSG_INFO, (void *)&messages) >= 0 && !messages.msgpool &&
           semctl(0, 0, SEM_INFO, &semaphores) >= 0 && !semaphores.semusz &&
           folder_is_bare(queues_fd);
}

void spares_return(const struct spares *spares)
{
    for (int i = 0; i < SPARE_FDS; i++)
        if (spares->held[i] < 0)
            return;
    if (spares->may_return && network_is_unused(spares->held) &&
        ipc_is_empty(spares->held[SPARE_QUEUES]))
        (void)fd_send(spares->sockets[1], "", 1, spares->held, SPARE_FDS);
}
