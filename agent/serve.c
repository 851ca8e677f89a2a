#include "agent/serve.h"

#include "agent/connection.h"
#include "base/fd.h"
#include "proto/endpoint.h"
#include "proto/tls.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    UNGREETED_MAX = 512,
    ACCEPT_RETRY_MS = 100
};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct listener {
    struct agent *agent;
    struct tls_context *tls;
    int fd;
    struct watch readable, retry;
};

static char *address_text(const union address *address)
{
    char text[INET6_ADDRSTRLEN] = "";
    if (address->any.sa_family == AF_INET)
        return xformat("%s:%u", inet_ntop(AF_INET, &address->v4.sin_addr, text, sizeof text),
                       ntohs(address->v4.sin_port));
    return xformat("[%s]:%u", inet_ntop(AF_INET6, &address->v6.sin6_addr, text, sizeof text),
                   ntohs(address->v6.sin6_port));
}

static int open_listener(const char *text, struct error *err)
{
    struct endpoint endpoint;
    if (endpoint_parse(text, &endpoint, err) < 0)
        return error_context(err, "--listen");
    uint16_t port = htons((uint16_t)(endpoint.port < 0 ? PROTOCOL_PORT : endpoint.port));
    const char *host = string_is(endpoint.host, "localhost") ? "127.0.0.1" : endpoint.host;
    union address address = { .v6 = { .sin6_family = AF_INET6, .sin6_port = port } };
    if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) != 1) {
        address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port };
        if (inet_pton(AF_INET, host, &address.v4.sin_addr) != 1)
            return error_set(
                err, 0,
                "--listen: '%s' is not a numeric address\n0.0.0.0 or [::] listens on all of them",
                host);
    }
    auto_close int fd =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &address.any, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(err, errno, "cannot listen on %s", text);
    return fd_take(&fd);
}

/* Connections that never finish a handshake must not crowd out those that would. */
static void limit_ungreeted(struct agent *agent)
{
    struct connection *connection, *oldest = NULL;
    size_t count = 0;
    TAILQ_FOREACH(connection, &agent->connections, in_agent)
        if (!connection->greeted && count++ == 0)
            oldest = connection;
    if (count >= UNGREETED_MAX)
        connection_close(oldest, NULL);
}

static void on_connection(void *context)
{
    struct listener *listener = context;
    union address address = { 0 };
    int fd = accept4(listener->fd, &address.any, &(socklen_t){ sizeof address },
                     SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        watch_stop(&listener->readable);
        watch_after(&listener->retry, ACCEPT_RETRY_MS);
    }
    if (fd < 0 || listener->agent->stopping) {
        fd_close(&fd);
        return;
    }
    limit_ungreeted(listener->agent);
    auto_free char *peer = address_text(&address);
    connection_open(listener->agent, tls_accept(listener->tls, fd), peer);
}

static void on_retry(void *context)
{
    watch_start(&((struct listener *)context)->readable);
}

static void announce(const struct listener *listener)
{
    const struct agent *agent = listener->agent;
    array_each(device, &agent->devices.list)
        say("%s: %s, driver %s, %u share%s%s%s", device->id,
            device->model ? device->model : "no model given",
            device->driver ? device->driver : "unknown", device->shares,
            device->shares == 1 ? "" : "s", device->fault ? "; not usable: " : "",
            device->fault ? device->fault : "");
    if (agent->cpu_driver.version)
        say("no GPU; the OpenCL CPU driver is %s %s", agent->cpu_driver.name,
            agent->cpu_driver.version);
    if (agent->isolation_fault)
        say("%s", agent->isolation_fault);
    union address address = { 0 };
    (void)getsockname(listener->fd, &address.any, &(socklen_t){ sizeof address });
    auto_free char *text = address_text(&address);
    dprintf(STDOUT_FILENO, "listening on %s\n", text);
}

static int run_listener(struct listener *listener, struct error *err)
{
    struct agent *agent = listener->agent;
    if (agent_open(agent, err) < 0)
        return -1;
    if (agent->isolation_fault && !strings_contain(&agent->config.allow, "no-namespaces") &&
        !strings_contain(&agent->config.allow, "off"))
        return error_set(
            err, 0, "%s\na daemon takes such tests only with 'allow = no-namespaces' in its config",
            agent->isolation_fault);
    watch_init_read(&listener->readable, listener->fd, on_connection, listener);
    watch_init_timer(&listener->retry, on_retry, listener);
    watch_start(&listener->readable);
    announce(listener);
    loop_run();
    watch_clear(&listener->readable);
    watch_clear(&listener->retry);
    return 0;
}

int serve_tls(struct agent *agent, struct error *err)
{
    const struct agent_config *config = &agent->config;
    if (!config->listen || !config->identity)
        return error_set(err, 0,
                         "serve needs --listen ADDR:PORT and --identity FILE\n'rrun pki --help' "
                         "says how to make an identity");
    agent->is_daemon = true;
    struct listener listener = { .agent = agent,
                                 .tls = tls_context_new(config->identity, TLS_RUNNER, err) };
    listener.fd = listener.tls ? open_listener(config->listen, err) : -1;
    int result = listener.fd < 0 ? -1 : run_listener(&listener, err);
    if (listener.fd >= 0)
        agent_close(agent);
    fd_close(&listener.fd);
    tls_context_free(listener.tls);
    return result;
}

int serve_stdio(struct agent *agent, struct error *err)
{
    if (isatty(STDIN_FILENO) || isatty(STDOUT_FILENO))
        return error_set(err, 0,
                         "stdio speaks a binary protocol to rrun, and cannot do so on a "
                         "terminal\nwith docker or kubectl, pass -i and not -t");
    int result = agent_open(agent, err);
    if (result == 0) {
        connection_open(agent,
                        transport_from_fds(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3),
                                           fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)),
                        "stdio");
        loop_run();
    }
    agent_close(agent);
    return result;
}
