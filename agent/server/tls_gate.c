#include "agent/server/tls_gate.h"

#include "agent/policy/audit.h"
#include "base/clock.h"

enum {
    REFUSALS_LOGGED_PER_PERIOD = 30,
    REFUSAL_PERIOD_MS = 10000
};

struct tls_gate {
    struct connections *connections;
    struct tls_context *tls;
    struct listener *listener;
    uint64_t period_start_ms;
    unsigned period_refusals;
};

static void log_refusal(struct tls_gate *gate, const struct visitor *visitor, const char *cause)
{
    gate->connections->refused_count++;
    uint64_t now_ms = clock_ms();
    if (now_ms >= gate->period_start_ms + REFUSAL_PERIOD_MS) {
        gate->period_start_ms = now_ms;
        gate->period_refusals = 0;
    }
    if (++gate->period_refusals <= REFUSALS_LOGGED_PER_PERIOD)
        audit("refused %s: %.*s", visitor->name.text, (int)strcspn(cause, "\n"), cause);
    if (gate->period_refusals == REFUSALS_LOGGED_PER_PERIOD)
        audit("further refusals are not logged for some seconds");
}

static void let_in(struct tls_gate *gate, struct visitor *visitor)
{
    struct transport *transport = visitor->state;
    X509 *certificate = tls_peer_certificate(transport);
    /* It may have been revoked during the handshake, which a client can drag out. */
    const char *fault = tls_distrust(gate->tls, certificate);
    if (fault) {
        auto_free char *cause = xformat("the client's certificate %s", fault);
        log_refusal(gate, visitor, cause);
        visitor_free(visitor);
        return;
    }
    struct accounts *accounts = &gate->connections->runner->policy->accounts;
    struct peer peer = { accounts_get(accounts, certificate_name(certificate).text),
                         certificate_is_admin(certificate), certificate };
    struct socket_name name = visitor->name;
    visitor->state = NULL;
    visitor->fd = -1;
    visitor_free(visitor);
    connections_add(gate->connections, transport, peer, name.text);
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
        visitor->state = tls_accept(gate->tls, visitor->fd);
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

struct tls_gate *tls_gate_new(struct connections *connections, struct error *err)
{
    static const struct listener_handlers handlers = { on_turn, on_leave };
    const struct runner *runner = connections->runner;
    struct tls_gate *gate = xalloc(sizeof *gate);
    *gate = (struct tls_gate){ connections, trust_tls(runner->trust) };
    gate->listener = listener_on_port(runner->config->listen, PROTOCOL_PORT, &handlers, gate, err);
    if (gate->listener)
        return gate;
    free(gate);
    return NULL;
}

void tls_gate_free(struct tls_gate *gate)
{
    if (gate)
        listener_free(gate->listener);
    free(gate);
}

struct socket_name tls_gate_name(const struct tls_gate *gate)
{
    return listener_name(gate->listener);
}
