#include "agent/access/tls_gate.h"

#include "agent/connection.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

enum {
    REFUSALS_LOGGED_PER_PERIOD = 30,
    REFUSAL_PERIOD_MS = 10000,
    EXPIRY_REMINDER_MS = 24 * 3600 * 1000
};

struct tls_gate {
    struct agent *agent;
    struct listener *listener;
    char *kept_list; /* the path of the revocation list that controllers bring */
    int changes_fd;
    struct watch changes, sweep, reminder;
    uint64_t period_start_ms;
    unsigned period_refusals;
};

static void log_refusal(struct tls_gate *gate, const struct visitor *visitor, const char *cause)
{
    struct lab *lab = &gate->agent->lab;
    lab->refused_connections++;
    uint64_t now_ms = clock_ms();
    if (now_ms >= gate->period_start_ms + REFUSAL_PERIOD_MS) {
        gate->period_start_ms = now_ms;
        gate->period_refusals = 0;
    }
    if (++gate->period_refusals <= REFUSALS_LOGGED_PER_PERIOD)
        lab_log(lab, "refused %s: %.*s", visitor->name.text, (int)strcspn(cause, "\n"), cause);
    if (gate->period_refusals == REFUSALS_LOGGED_PER_PERIOD)
        lab_log(lab, "further refusals are not logged for some seconds");
}

static void let_in(struct tls_gate *gate, struct visitor *visitor)
{
    struct transport *transport = visitor->state;
    X509 *certificate = tls_peer_certificate(transport);
    /* It was judged when it arrived, and the client chose how long to take over the rest. */
    const char *fault = tls_distrust(gate->agent->tls, certificate);
    if (fault) {
        auto_free char *cause = xformat("the client's certificate %s", fault);
        log_refusal(gate, visitor, cause);
        visitor_free(visitor);
        return;
    }
    struct peer peer = { lab_account(&gate->agent->lab, certificate_name(certificate).text),
                         certificate_is_admin(certificate), certificate };
    struct socket_name name = visitor->name;
    visitor->state = NULL;
    visitor->fd = -1;
    visitor_free(visitor);
    connection_open(gate->agent, transport, peer, name.text);
}

static void on_turn(struct visitor *visitor)
{
    struct tls_gate *gate = visitor->listener->context;
    if (!visitor->state) {
        /* One that says nothing gets no TLS state, and one that just leaves no line in the log. */
        ssize_t got = recv(visitor->fd, &(char){ 0 }, 1, MSG_PEEK);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            visitor_free(visitor);
        if (got <= 0)
            return;
        visitor->state = tls_accept(gate->agent->tls, visitor->fd);
    }
    struct transport *transport = visitor->state;
    struct error err;
    int result = tls_handshake(transport, &err);
    if (result == TRANSPORT_FAILED) {
        log_refusal(gate, visitor, err.text);
        visitor_free(visitor);
    } else if (result != TRANSPORT_AGAIN) {
        let_in(gate, visitor);
    } else if (transport->wants_write) {
        watch_start(&visitor->writable);
    } else {
        watch_stop(&visitor->writable);
    }
}

static void on_leave(struct visitor *visitor)
{
    struct transport *transport = visitor->state;
    if (transport) {
        transport->free(transport);
        visitor->fd = -1;
    }
}

static void drop_distrusted(void *context)
{
    struct tls_gate *gate = context;
    struct agent *agent = gate->agent;
    struct error err;
    if (tls_refresh_revoked(agent->tls, &err) < 0)
        lab_log(&agent->lab, "%s", err.text);
    list_each_safe(connection, &agent->connections, in_agent) {
        X509 *certificate = connection->peer.certificate;
        const char *fault = certificate ? tls_distrust(agent->tls, certificate) : NULL;
        if (!fault)
            continue;
        lab_log(&agent->lab, "dropped %s: the certificate %s", connection->name, fault);
        auto_free char *reason = xformat("your certificate %s", fault);
        connection_close(connection, reason);
    }
}

static void on_folder_change(void *context)
{
    struct tls_gate *gate = context;
    _Alignas(struct inotify_event) char events[sizeof(struct inotify_event) + NAME_MAX + 1];
    ssize_t size = read(gate->changes_fd, events, sizeof events);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (void *)(events + at);
        if (!event->len || string_is(event->name, REVOKED_FILE))
            watch_soon(&gate->sweep);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

static void remind_of_expiry(void *context)
{
    struct tls_gate *gate = context;
    auto_strings struct strings warnings = { 0 };
    certificate_warn_of_expiry(tls_own_certificate(gate->agent->tls), "this runner's", &warnings);
    array_each(warning, &warnings)
        say("%s", *warning);
    struct connection *connection;
    TAILQ_FOREACH(connection, &gate->agent->connections, in_agent)
        connection_announce(connection);
    watch_after(&gate->reminder, EXPIRY_REMINDER_MS);
}

static void watch_identity_folder(struct tls_gate *gate)
{
    auto_free char *folder = path_parent(gate->agent->config.identity);
    if (inotify_add_watch(gate->changes_fd, folder, IN_CLOSE_WRITE | IN_MOVED_TO) < 0)
        say("cannot watch %s: %s\na new " REVOKED_FILE
            " there ends open connections only on SIGHUP",
            folder, strerror(errno));
}

void tls_gate_reload(struct tls_gate *gate)
{
    struct error err;
    if (tls_context_reload(gate->agent->tls, gate->agent->config.identity, &err) < 0)
        say("the old identity stays in use: %s", err.text);
    remind_of_expiry(gate);
    drop_distrusted(gate);
}

int tls_gate_take_revoked(struct tls_gate *gate, const char *pem, struct error *err)
{
    /* The list in force may have come from a file that will not last, so it is no yardstick. */
    __attribute__((
        cleanup(revoked_clear))) struct revoked kept = { tls_revoked(gate->agent->tls)->authority };
    (void)revoked_load(&kept, gate->kept_list, err);
    int is_newer = revoked_take(&kept, pem, err);
    if (is_newer <= 0)
        return is_newer;
    (void)revoked_take(tls_revoked(gate->agent->tls), pem, err);
    watch_after(&gate->sweep, 0); /* the one who brought it may be on it, and gets a reply first */
    if (file_replace(gate->kept_list, pem, strlen(pem), 0644) < 0)
        return error_set(err, errno, "the list holds only until a restart: cannot write %s",
                         gate->kept_list);
    return 0;
}

struct tls_gate *tls_gate_new(struct agent *agent, struct error *err)
{
    static const struct listener_handlers handlers = { on_turn, on_leave };
    struct tls_gate *gate = xalloc(sizeof *gate);
    *gate = (struct tls_gate){ .agent = agent,
                               .kept_list = path_join(agent->state.path, REVOKED_FILE),
                               .changes_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC) };
    tls_add_revoked_path(agent->tls, gate->kept_list);
    if (tls_refresh_revoked(agent->tls, err) < 0 ||
        !(gate->listener =
              listener_on_port(agent->config.listen, PROTOCOL_PORT, &handlers, gate, err))) {
        tls_gate_free(gate);
        return NULL;
    }
    watch_init_timer(&gate->sweep, drop_distrusted, gate);
    watch_init_timer(&gate->reminder, remind_of_expiry, gate);
    if (gate->changes_fd >= 0) {
        watch_init_read(&gate->changes, gate->changes_fd, on_folder_change, gate);
        watch_start(&gate->changes);
    }
    watch_identity_folder(gate);
    remind_of_expiry(gate);
    return gate;
}

void tls_gate_free(struct tls_gate *gate)
{
    if (!gate)
        return;
    listener_free(gate->listener);
    watch_clear(&gate->changes);
    watch_clear(&gate->sweep);
    watch_clear(&gate->reminder);
    fd_close(&gate->changes_fd);
    free(gate->kept_list);
    free(gate);
}

struct socket_name tls_gate_name(const struct tls_gate *gate)
{
    return listener_name(gate->listener);
}
