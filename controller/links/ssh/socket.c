#include "controller/links/ssh/socket.h"

#include "base/fd.h"
#include "base/process.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#define HELPER_VARIABLE "RRUN_SSH_HELPER"
#define TARGET_VARIABLE "RRUN_SSH_TARGET" /* the fields below, in their order */

struct target {
    const char *host, *port, *family;
    uint64_t timeout_ms;
};

static struct target target_of(const struct ssh_config *config)
{
    const char *family = ssh_config_get(config, "addressfamily");
    return (struct target){ config->host_name, config->port, family ? family : "any",
                            ssh_config_timeout_ms(config) };
}

static int connect_to(const struct addrinfo *address, uint64_t wait_ms)
{
    auto_close int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        return -1;
    int fault = ETIMEDOUT;
    if (poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1,
             wait_ms ? (int)SMALLER(wait_ms, INT32_MAX) : -1) > 0)
        (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){ sizeof fault });
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    errno = fault;
    return fault ? -1 : fd_take(&fd);
}

static int open_target(struct target target, struct error *err)
{
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
                              .ai_family = string_is(target.family, "inet")    ? AF_INET
                                           : string_is(target.family, "inet6") ? AF_INET6
                                                                               : AF_UNSPEC };
    struct addrinfo *found = NULL;
    int fault = getaddrinfo(target.host, target.port, &hints, &found), fd = -1;
    if (fault)
        return error_set(err, 0,
                         "cannot look up %s: %s\ncheck the name, or give it a [host] section in "
                         "rrun.conf or a Host block in your SSH config",
                         target.host, gai_strerror(fault));
    /* A dead address must leave time for the others. */
    for (const struct addrinfo *at = found; at && fd < 0; at = at->ai_next)
        fd = connect_to(at, target.timeout_ms / (at->ai_next ? 3 : 1));
    fault = errno;
    freeaddrinfo(found);
    if (fd >= 0)
        return fd;
    error_format(err, fault, "cannot connect to %s port %s", target.host, target.port);
    return error_hint(err, "check that the host is up and that sshd listens there");
}

int socket_open(const struct ssh_config *config, struct error *err)
{
    return open_target(target_of(config), err);
}

void socket_offer_to_openssh(const struct ssh_config *config, struct strings *argv)
{
    auto_free char *self = process_own_path();
    /* A static program cannot look up all the names that ssh can. */
    if (!self || access(self, X_OK) < 0 || !getauxval(AT_BASE) ||
        ssh_config_is_on(config, "canonicalizehostname", false) ||
        !string_is(ssh_config_get(config, "connectionattempts"), "1") ||
        ssh_config_uses_shell(config))
        return;
    struct target target = target_of(config);
    auto_free char *text = xformat("%s %s %s %ju", target.host, target.port, target.family,
                                   (uintmax_t)target.timeout_ms);
    setenv(TARGET_VARIABLE, text, 1);
    setenv(HELPER_VARIABLE, self, 1);
    setenv("SHELL", "/bin/sh", 1); /* the user's own may print, or be nologin */
    /* With a ControlPath, ssh may discard what the helper says. */
    strings_split(argv,
                  "-oProxyUseFdpass=yes -oProxyCommand=\"$" HELPER_VARIABLE "\" -oControlPath=none",
                  " ");
}

bool socket_helper_main(int argc, int *ret_status)
{
    const char *text = argc == 1 ? getenv(TARGET_VARIABLE) : NULL;
    auto_strings struct strings words = { 0 };
    strings_split(&words, text ? text : "", " ");
    if (words.count != 4)
        return false;
    char **word = words.items;
    struct error err;
    auto_close int fd = open_target(
        (struct target){ word[0], word[1], word[2], strtoull(word[3], NULL, 10) }, &err);
    if (fd < 0) {
        dprintf(STDERR_FILENO, "%s\n", err.text);
        kill(0, SIGTERM); /* the login's process group, or ssh would add lines about a proxy */
    }
    /* ssh wants one byte with it, which fd_send() adds. */
    *ret_status = fd < 0 || fd_send(STDOUT_FILENO, "", 0, &fd, 1) < 0;
    return true;
}
