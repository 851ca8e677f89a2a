#include "agent/server/local_gate.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    RELAY_CHUNK_BYTES = 256 * 1024
};

char *local_user_name(uid_t uid)
{
    /* getpwuid() would load the name service's libraries, which a static program cannot. */
    FILE *file = fopen("/etc/passwd", "re");
    char *name = NULL;
    for (const struct passwd *entry; file && !name && (entry = fgetpwent(file));)
        if (entry->pw_uid == uid)
            name = xstrdup(entry->pw_name);
    if (file)
        (void)fclose(file);
    return name ? name : xformat("uid-%u", uid);
}

static int socket_address(const struct agent_config *config, struct sockaddr_un *ret,
                          struct error *err)
{
    const char *path = config->socket ? config->socket : AGENT_SOCKET_PATH;
    *ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
    if (!*path || strlen(path) >= sizeof ret->sun_path)
        return error_set(err, 0, "a socket's path must have 1 to %zu bytes: '%s'",
                         sizeof ret->sun_path - 1, path);
    memcpy(ret->sun_path, path, strlen(path));
    return 0;
}

/* The daemon that `rrun install` runs for this user, or -1. Its folder's path may be too long for
 * a socket's address. */
static int dial_own_daemon(void)
{
    struct utsname system = { 0 };
    (void)uname(&system);
    auto_free char *name = xformat("rrun/runner/%s", system.nodename),
                   *folder = folder_xdg("XDG_DATA_HOME", ".local/share", name);
    auto_close int folder_fd = folder ? folder_open(AT_FDCWD, folder) : -1;
    auto_close int fd = folder_fd < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/agent.sock", folder_fd);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? fd_take(&fd)
                                                                                    : -1;
}

int local_gate_dial(const struct agent_config *config, int *ret_fd, struct error *err)
{
    struct sockaddr_un address;
    *ret_fd = -1;
    if (string_is(config->socket, "no"))
        return 0;
    if (socket_address(config, &address, err) < 0)
        return -1;
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        *ret_fd = fd_take(&fd);
    else if (errno != ENOENT && errno != ECONNREFUSED)
        return error_set(err, errno, "cannot reach this host's daemon at %s", address.sun_path);
    else if (!config->socket)
        *ret_fd = dial_own_daemon();
    return 0;
}

static void on_turn(struct visitor *visitor)
{
    struct connections *connections = visitor->listener->context;
    const struct runner *runner = connections->runner;
    struct ucred who;
    auto_close int fd = fd_take(&visitor->fd);
    visitor_free(visitor);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){ sizeof who }) < 0)
        return;
    auto_free char *name = local_user_name(who.uid);
    struct peer peer = { accounts_get(&runner->policy->accounts, name),
                         who.uid == 0 || strings_contain(&runner->config->admins, name) };
    int stream_fd = fd_take(&fd);
    connections_add(connections, transport_from_fds(stream_fd, stream_fd), peer, "this host");
}

static int bind_socket(const struct agent_config *config, struct error *err)
{
    struct sockaddr_un address;
    auto_close int rival_fd = -1;
    if (socket_address(config, &address, err) < 0 || local_gate_dial(config, &rival_fd, err) < 0)
        return -1;
    if (rival_fd >= 0)
        return error_set(err, 0, "another daemon listens on %s\ngive this one --socket no",
                         address.sun_path);
    struct stat info;
    if (lstat(address.sun_path, &info) == 0 && S_ISSOCK(info.st_mode))
        (void)unlink(address.sun_path);
    /* Its folder's permissions say who may use it. */
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(address.sun_path, 0666) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno, "cannot listen on %s", address.sun_path);
    return fd_take(&fd);
}

int local_gate_open(struct connections *connections, struct listener **ret, struct error *err)
{
    static const struct listener_handlers handlers = { on_turn };
    const struct agent_config *config = connections->runner->config;
    auto_free char *usual_folder = path_parent(AGENT_SOCKET_PATH);
    if (config->socket ? string_is(config->socket, "no") : access(usual_folder, W_OK) < 0)
        return 0;
    int fd = bind_socket(config, err);
    if (fd >= 0)
        *ret = listener_new(fd, &handlers, connections);
    else if (config->socket)
        return -1;
    else
        say("%s", err->text);
    return 0;
}

void local_gate_close(struct listener *listener)
{
    struct sockaddr_un address = { 0 };
    if (listener &&
        getsockname(listener->fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) == 0)
        (void)unlink(address.sun_path);
    listener_free(listener);
}

/* One direction. It reads only when it has written all, so back-pressure passes through. */
struct pump {
    int from_fd, to_fd;
    struct buffer held;
    bool ended;
};

static struct pollfd pump_wants(const struct pump *pump)
{
    if (pump->ended)
        return (struct pollfd){ .fd = -1 };
    return pump->held.size ? (struct pollfd){ .fd = pump->to_fd, .events = POLLOUT }
                           : (struct pollfd){ .fd = pump->from_fd, .events = POLLIN };
}

static void pump_turn(struct pump *pump)
{
    if (!pump->held.size) {
        ssize_t got =
            read(pump->from_fd, buffer_reserve(&pump->held, RELAY_CHUNK_BYTES), RELAY_CHUNK_BYTES);
        pump->ended = got == 0 || (got < 0 && errno != EAGAIN);
        if (got <= 0)
            return;
        buffer_commit(&pump->held, (size_t)got);
    }
    ssize_t written = write(pump->to_fd, pump->held.data, pump->held.size);
    pump->ended = written < 0 && errno != EAGAIN;
    buffer_consume(&pump->held, written > 0 ? (size_t)written : 0);
}

void local_gate_relay(int daemon_fd)
{
    struct pump up = { STDIN_FILENO, daemon_fd }, down = { daemon_fd, STDOUT_FILENO };
    (void)fd_set_nonblocking(daemon_fd);
    (void)fd_set_nonblocking(STDIN_FILENO);
    (void)fd_set_nonblocking(STDOUT_FILENO);
    while (!down.ended) {
        struct pollfd wanted[] = { pump_wants(&up), pump_wants(&down) };
        if (poll(wanted, COUNT_OF(wanted), -1) < 0 && errno != EINTR)
            break;
        if (wanted[0].revents)
            pump_turn(&up);
        if (wanted[0].revents && up.ended)
            (void)shutdown(daemon_fd, SHUT_WR);
        if (wanted[1].revents)
            pump_turn(&down);
    }
    buffer_clear(&up.held);
    buffer_clear(&down.held);
}
