#include "agent/server/listener.h"

#include "base/fd.h"
#include "base/strings.h"
#include "proto/endpoint.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    VISITORS_MAX = 512,
    VISITORS_OF_ONE_SOURCE = 32, /* past this, a source makes room at its own cost */
    VISIT_MAX_MS = 20000,
    ACCEPTS_PER_TURN = 8,
    ACCEPT_RETRY_MS = 100
};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static struct socket_name name_of(const union address *address)
{
    struct socket_name name = { "this host:" };
    char host[INET6_ADDRSTRLEN] = "";
    if (address->any.sa_family == AF_INET)
        snprintf(name.text, sizeof name.text, "%s:%u",
                 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof host),
                 ntohs(address->v4.sin_port));
    else if (address->any.sa_family == AF_INET6)
        snprintf(name.text, sizeof name.text, "[%s]:%u",
                 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof host),
                 ntohs(address->v6.sin6_port));
    return name;
}

struct socket_name listener_name(const struct listener *listener)
{
    union address address = { 0 };
    (void)getsockname(listener->fd, &address.any, &(socklen_t){ sizeof address });
    return name_of(&address);
}

void visitor_free(struct visitor *visitor)
{
    struct listener *listener = visitor->listener;
    watch_clear(&visitor->readable);
    watch_clear(&visitor->writable);
    watch_clear(&visitor->deadline);
    if (listener->handlers->on_leave)
        listener->handlers->on_leave(visitor);
    TAILQ_REMOVE(&listener->visitors, visitor, in_listener);
    listener->visitor_count--;
    fd_close(&visitor->fd);
    free(visitor);
}

static void on_deadline(void *context)
{
    visitor_free(context);
}

static void on_turn(void *context)
{
    struct visitor *visitor = context;
    visitor->listener->handlers->on_turn(visitor);
}

size_t listener_fair_share(size_t most)
{
    struct rlimit limit = { 0 };
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return LARGER(SMALLER(limit.rlim_cur / 4, most), 1);
}

static void make_room(struct listener *listener, const struct socket_name *newcomer)
{
    if (listener->visitor_count < listener_fair_share(VISITORS_MAX))
        return;
    size_t host_size = (size_t)(strrchr(newcomer->text, ':') + 1 - newcomer->text), count = 0;
    struct visitor *visitor, *oldest = NULL;
    TAILQ_FOREACH(visitor, &listener->visitors, in_listener)
        if (strncmp(visitor->name.text, newcomer->text, host_size) == 0 && count++ == 0)
            oldest = visitor;
    visitor_free(count >= VISITORS_OF_ONE_SOURCE ? oldest : TAILQ_FIRST(&listener->visitors));
}

static void welcome(struct listener *listener, int fd, const union address *address)
{
    struct visitor *visitor = xalloc(sizeof *visitor);
    *visitor = (struct visitor){ listener, fd, name_of(address) };
    make_room(listener, &visitor->name);
    TAILQ_INSERT_TAIL(&listener->visitors, visitor, in_listener);
    listener->visitor_count++;
    watch_init_read(&visitor->readable, fd, on_turn, visitor);
    watch_init_write(&visitor->writable, fd, on_turn, visitor);
    watch_init_timer(&visitor->deadline, on_deadline, visitor);
    watch_start(&visitor->readable);
    watch_after(&visitor->deadline, VISIT_MAX_MS);
    on_turn(visitor);
}

static void on_knock(void *context)
{
    struct listener *listener = context;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        union address address = { 0 };
        int fd = accept4(listener->fd, &address.any, &(socklen_t){ sizeof address },
                         SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
            watch_stop(&listener->readable);
            watch_after(&listener->retry, ACCEPT_RETRY_MS);
        }
        if (fd < 0)
            return;
        welcome(listener, fd, &address);
    }
}

static void on_retry(void *context)
{
    watch_start(&((struct listener *)context)->readable);
}

struct listener *listener_new(int fd, const struct listener_handlers *handlers, void *context)
{
    struct listener *listener = xalloc(sizeof *listener);
    *listener = (struct listener){ handlers, context, fd };
    TAILQ_INIT(&listener->visitors);
    watch_init_read(&listener->readable, fd, on_knock, listener);
    watch_init_timer(&listener->retry, on_retry, listener);
    watch_start(&listener->readable);
    return listener;
}

/* A static program cannot look names up. */
static int parse_address(const char *text, int default_port, union address *ret, struct error *err)
{
    struct endpoint endpoint;
    if (endpoint_parse(text, &endpoint, err) < 0)
        return -1;
    if (endpoint.port < 0 && default_port < 0)
        return error_set(err, 0, "'%s' lacks a port", text);
    uint16_t port = htons((uint16_t)(endpoint.port < 0 ? default_port : endpoint.port));
    const char *host = string_is(endpoint.host, "localhost") ? "127.0.0.1" : endpoint.host;
    *ret = (union address){ .v6 = { .sin6_family = AF_INET6, .sin6_port = port } };
    if (inet_pton(AF_INET6, host, &ret->v6.sin6_addr) == 1)
        return 0;
    ret->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port };
    if (inet_pton(AF_INET, host, &ret->v4.sin_addr) == 1)
        return 0;
    return error_set(err, 0,
                     "'%s' is not a numeric address\nwrite ADDR:PORT; the address 0.0.0.0 or [::] "
                     "listens on all of them",
                     host);
}

struct listener *listener_on_port(const char *address, int default_port,
                                  const struct listener_handlers *handlers, void *context,
                                  struct error *err)
{
    union address parsed;
    if (parse_address(address, default_port, &parsed, err) < 0)
        return NULL;
    auto_close int fd = socket(parsed.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &parsed.any, sizeof parsed) < 0 || listen(fd, SOMAXCONN) < 0) {
        error_format(err, errno, "cannot listen on %s", address);
        return NULL;
    }
    return listener_new(fd_take(&fd), handlers, context);
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    list_each_safe(visitor, &listener->visitors, in_listener)
        visitor_free(visitor);
    watch_clear(&listener->readable);
    watch_clear(&listener->retry);
    fd_close(&listener->fd);
    free(listener);
}
