#include "controller/links/keeper/sockets.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    LOCK_WAIT_MS = 5000,
    LOCK_RETRY_MS = 2
};

int sockets_open_folder(const char *home, struct error *err)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    auto_free char *path = NULL;
    if (home)
        path = folder_make(AT_FDCWD, home, 0700) < 0 ? NULL : folder_private(home, "keepers");
    else if (!runtime || runtime[0] != '/' || !(path = folder_private(runtime, "rrun-keepers")))
        path = folder_private("/tmp", "rrun-keepers");
    int fd = path ? folder_open(AT_FDCWD, path) : -1;
    return fd >= 0
               ? fd
               : error_set(err, errno, "cannot make a private folder in %s", home ? home : "/tmp");
}

/* By way of the descriptor, since a socket's path must be short. */
static struct sockaddr_un address_of(int folder_fd, const char *name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder_fd, name);
    return address;
}

int sockets_connect(int folder_fd, const char *name)
{
    struct sockaddr_un address = address_of(folder_fd, name);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        sockets_peer(fd) < 0)
        return -1;
    return fd_take(&fd);
}

int sockets_listen(int folder_fd, const char *name)
{
    struct sockaddr_un address = address_of(folder_fd, name);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    (void)unlinkat(folder_fd, name, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(folder_fd, name, 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return fd_take(&fd);
}

pid_t sockets_peer(int socket_fd)
{
    struct ucred peer;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return -1;
    if (peer.uid == geteuid())
        return peer.pid;
    errno = EPERM;
    return -1;
}

char *sockets_name(int listen_fd)
{
    struct sockaddr_un address = { 0 };
    (void)getsockname(listen_fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address - 1 });
    return xstrdup(path_name(address.sun_path));
}

int sockets_lock(int folder_fd)
{
    for (uint64_t deadline_ms = clock_ms() + LOCK_WAIT_MS;
         flock(folder_fd, LOCK_EX | LOCK_NB) < 0;) {
        if (errno != EWOULDBLOCK || clock_ms() > deadline_ms)
            return -1;
        (void)poll(NULL, 0, LOCK_RETRY_MS);
    }
    return 0;
}

void sockets_unlock(int folder_fd)
{
    (void)flock(folder_fd, LOCK_UN);
}
