#include "sandbox/view/spare.h"

#include "base/fd.h"
#include "base/files.h"
#include "sandbox/view/network.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>

int spares_open(struct spares *spares, unsigned test_uid, struct error *err)
{
    /* A user namespace's own root may change the limits of an IPC namespace, in /proc/sys. */
    spares->may_return = test_uid != 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, spares->sockets) < 0)
        return error_set(err, errno, "cannot make a pair of sockets");
    return 0;
}

static int open_queues(void)
{
    auto_close int fd = fsopen("mqueue", FSOPEN_CLOEXEC);
    return fd < 0 || fsconfig(fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
               ? -1
               : fsmount(fd, FSMOUNT_CLOEXEC, 0);
}

int spares_enter(struct spares *spares, bool keeps_network, struct error *err)
{
    int *held = spares->held;
    spares->may_return &= !keeps_network;
    if (!keeps_network && fd_receive(spares->sockets[0], &(char){ 0 }, 1, held, SPARE_FDS) > 0 &&
        setns(held[SPARE_NETWORK], CLONE_NEWNET) == 0 && setns(held[SPARE_IPC], CLONE_NEWIPC) == 0)
        return 0;
    if (unshare(CLONE_NEWIPC) < 0)
        return error_set(err, errno, "cannot make an IPC namespace");
    if (keeps_network)
        return 0;
    held[SPARE_IPC] = open("/proc/self/ns/ipc", O_RDONLY | O_CLOEXEC);
    held[SPARE_QUEUES] = open_queues();
    spares->may_return &= held[SPARE_IPC] >= 0 && held[SPARE_QUEUES] >= 0;
    held[SPARE_NETWORK] = network_enter_new(err);
    return held[SPARE_NETWORK] < 0 ? -1 : 0;
}

static bool ipc_is_empty(int queues_fd)
{
    struct shm_info segments;
    struct msginfo messages;
    struct seminfo semaphores;
    auto_strings struct strings queues = { 0 };
    return shmctl(0, SHM_INFO, (void *)&segments) >= 0 && !segments.used_ids &&
           msgctl(0, MSG_INFO, (void *)&messages) >= 0 && !messages.msgpool &&
           semctl(0, 0, SEM_INFO, &semaphores) >= 0 && !semaphores.semusz &&
           folder_list(queues_fd, ".", &queues) == 0 && !queues.count;
}

void spares_return(const struct spares *spares)
{
    if (spares->may_return && network_is_unused() && ipc_is_empty(spares->held[SPARE_QUEUES]))
        (void)fd_send(spares->sockets[1], "", 1, spares->held, SPARE_FDS);
}
