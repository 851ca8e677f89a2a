#include "controller/links/tcp.h"

#include "base/fd.h"
#include "base/loop.h"
#include "base/work.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

/* An address that drops packets, as IPv6 often does, must not use up the time of the next. */
enum {
    ADDRESSES_MAX = 8,
    NEXT_ADDRESS_MS = 3000
};

/* A thread for each lookup, so that one that hangs holds up no other. */
enum {
    LOOKUP_THREADS_MAX = 256
};

struct name_lookup {
    int error;
    size_t count;
    struct sockaddr_in6 addresses[ADDRESSES_MAX]; /* large enough for either family */
};

struct tcp_attempt {
    struct endpoint endpoint;
    tcp_callback *done; /* NULL after tcp_attempt_free() */
    void *context;
    struct name_lookup lookup;
    size_t next;
    bool is_looking_up; /* a worker has `endpoint` and `lookup` */
    int fd, last_error;
    struct watch ready, timer;
};

static void look_up(const struct endpoint *endpoint, int flags, struct name_lookup *ret)
{
    auto_free char *port = xformat("%d", endpoint->port);
    struct addrinfo *list = NULL,
                    hints = { .ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV };
    *ret = (struct name_lookup){ .error = getaddrinfo(endpoint->host, port, &hints, &list) };
    for (const struct addrinfo *item = list; item && ret->count < ADDRESSES_MAX;
         item = item->ai_next)
        memcpy(&ret->addresses[ret->count++], item->ai_addr,
               SMALLER(item->ai_addrlen, sizeof ret->addresses[0]));
    if (list)
        freeaddrinfo(list);
}

static void stop_step(struct tcp_attempt *attempt)
{
    watch_clear(&attempt->ready);
    watch_stop(&attempt->timer);
    fd_close(&attempt->fd);
}

static void on_connect_ended(void *context);

static void try_next(void *context)
{
    struct tcp_attempt *attempt = context;
    for (stop_step(attempt); attempt->next < attempt->lookup.count; stop_step(attempt)) {
        const struct sockaddr_in6 *address = &attempt->lookup.addresses[attempt->next++];
        attempt->fd = socket(address->sin6_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (attempt->fd >= 0 &&
            (connect(attempt->fd, (const struct sockaddr *)address, sizeof *address) == 0 ||
             errno == EINPROGRESS)) {
            watch_init_write(&attempt->ready, attempt->fd, on_connect_ended, attempt);
            watch_start(&attempt->ready);
            if (attempt->next < attempt->lookup.count)
                watch_after(&attempt->timer, NEXT_ADDRESS_MS);
            return;
        }
        attempt->last_error = errno;
    }
    struct error err;
    if (attempt->lookup.error)
        error_format(&err, 0, "cannot look up %s: %s", attempt->endpoint.host,
                     gai_strerror(attempt->lookup.error));
    else
        error_format(&err, attempt->last_error, "cannot connect to port %d",
                     attempt->endpoint.port);
    if (attempt->last_error == ECONNREFUSED)
        error_append(&err, "check that 'rrun-agent serve' runs there, on that port");
    attempt->done(attempt->context, -1, &err);
}

static void on_connect_ended(void *context)
{
    struct tcp_attempt *attempt = context;
    if (getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &attempt->last_error,
                   &(socklen_t){ sizeof(int) }) < 0 ||
        attempt->last_error) {
        try_next(attempt);
        return;
    }
    watch_clear(&attempt->ready);
    watch_stop(&attempt->timer);
    attempt->done(attempt->context, fd_take(&attempt->fd), NULL);
}

static void look_up_name(void *context)
{
    struct tcp_attempt *attempt = context;
    look_up(&attempt->endpoint, 0, &attempt->lookup);
}

static void on_looked_up(void *context)
{
    struct tcp_attempt *attempt = context;
    attempt->is_looking_up = false;
    if (attempt->done)
        try_next(attempt);
    else
        free(attempt);
}

struct tcp_attempt *tcp_connect(const struct endpoint *endpoint, tcp_callback *done, void *context)
{
    /* Never freed, since that would wait for a name server that may not answer. */
    static struct workers *resolvers;
    resolvers = resolvers ? resolvers : workers_new(LOOKUP_THREADS_MAX);
    struct tcp_attempt *attempt = xalloc(sizeof *attempt);
    *attempt =
        (struct tcp_attempt){ .endpoint = *endpoint, .done = done, .context = context, .fd = -1 };
    watch_init_timer(&attempt->timer, try_next, attempt);
    look_up(endpoint, AI_NUMERICHOST, &attempt->lookup);
    attempt->is_looking_up = attempt->lookup.error != 0;
    if (attempt->is_looking_up)
        work_submit(resolvers, look_up_name, on_looked_up, attempt);
    else
        watch_soon(&attempt->timer);
    return attempt;
}

void tcp_attempt_free(struct tcp_attempt *attempt)
{
    if (!attempt)
        return;
    stop_step(attempt);
    watch_clear(&attempt->timer);
    attempt->done = NULL;
    if (!attempt->is_looking_up)
        free(attempt);
}
