#include "agent/server/connection.h"

#include "agent/policy/audit.h"
#include "agent/server/listener.h"
#include "agent/server/requests.h"
#include "agent/server/status.h"

#define STOPPING "the agent is stopping"

enum {
    GREETING_DEADLINE_MS = 30000,
    SILENCE_LEAST_MS = 200,
    SILENCE_MOST_MS = 3600 * 1000,
    CONNECTIONS_PER_USER_MAX = 4096
};

struct connection {
    struct connections *owner;
    struct link *link;
    struct flows flows;
    struct sessions sessions;
    struct lab_requests requests;
    struct peer peer;
    char *name; /* for the log */
    enum {
        HELLO_SENT,
        HELLO_WANTED,
        HELLO_COMING /* with the fingerprint that is being taken */
    } hello;
    bool has_had_hello, greeted;
    struct digest announced; /* of the last Availability that it was sent */
    struct watch greeting_deadline;
    TAILQ_ENTRY(connection) in_list;
};

/* `reason`, if any, is told to the controller. */
static void close_connection(struct connection *connection, const char *reason)
{
    struct connections *connections = connection->owner;
    sessions_clear(&connection->sessions);
    lab_requests_clear(&connection->requests);
    Rrun__Goodbye goodbye = RRUN__GOODBYE__INIT;
    goodbye.reason = bytes_of(reason);
    if (reason)
        link_send(connection->link, 0, 0, &goodbye);
    link_free(connection->link);
    watch_clear(&connection->greeting_deadline);
    TAILQ_REMOVE(&connections->list, connection, in_list);
    connection->peer.account->connection_count--;
    free(connection->name);
    free(connection);
    connections->handlers.on_closed(connections->handlers.context);
}

static int on_greeting(struct connection *connection, const struct frame *frame, struct error *err)
{
    if (frame->type != RRUN__FRAME__GREETING)
        return error_set(err, 0, "a controller must start with a Greeting");
    auto_arena struct arena arena = { 0 };
    const Rrun__Greeting *greeting = frame_unpack(frame, &arena, err);
    if (!greeting)
        return -1;
    if (greeting->protocol < PROTOCOL_OLDEST_VERSION || greeting->protocol > PROTOCOL_VERSION)
        return error_set(err, 0,
                         "this agent speaks protocol %d to %d, not %u\nupgrade the older side",
                         PROTOCOL_OLDEST_VERSION, PROTOCOL_VERSION, greeting->protocol);
    uint64_t silence_ms = greeting->silence_ms ? greeting->silence_ms : LINK_DEFAULT_SILENCE_MS;
    link_set_silence(connection->link,
                     SMALLER(LARGER(silence_ms, SILENCE_LEAST_MS), SILENCE_MOST_MS));
    watch_stop(&connection->greeting_deadline);
    connection->greeted = true;
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct connection *connection = context;
    const struct connection_handlers *handlers = &connection->owner->handlers;
    if (!connection->greeted)
        return on_greeting(connection, frame, err);
    if (frame->type == RRUN__FRAME__LAB_REQUEST)
        return lab_requests_on_frame(&connection->requests, frame, err);
    if (frame->type != RRUN__FRAME__CLOSE &&
        !sessions_have(&connection->sessions, frame->session) &&
        handlers->admit_session(handlers->context, err) < 0)
        return -1;
    return sessions_on_frame(&connection->sessions, frame, err);
}

static void on_room(void *context)
{
    flows_on_room(&((struct connection *)context)->flows);
}

static void on_closed(void *context, const struct error *err)
{
    struct connection *connection = context;
    if (err->code != EPIPE && err->code != ECONNRESET)
        audit("dropped %s: %s", connection->name, err->text);
    close_connection(connection, NULL);
}

static void on_greeting_deadline(void *context)
{
    close_connection(context, "no Greeting came in time");
}

static struct digest digest_of_message(Rrun__Availability *message)
{
    auto_buffer struct buffer packed = { 0 };
    message_pack(&message->base, &packed);
    return digest_of(packed.data, packed.size);
}

static void announce(struct connection *connection)
{
    auto_arena struct arena arena = { 0 };
    Rrun__Availability *availability =
        status_availability(connection->owner->runner, &connection->peer, &arena);
    struct digest digest = digest_of_message(availability);
    if (!digest_equal(&digest, &connection->announced))
        link_send(connection->link, 0, 0, availability);
    connection->announced = digest;
}

void connections_announce(struct connections *connections)
{
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->list, in_list)
        if (connection->has_had_hello)
            announce(connection);
}

static void send_hello(struct connection *connection)
{
    const struct connections *connections = connection->owner;
    auto_arena struct arena arena = { 0 };
    Rrun__Hello *hello = status_hello(connections->runner, &connection->peer, &arena);
    Rrun__FileService files = RRUN__FILE_SERVICE__INIT;
    files.without_mounts = !sandbox_paths_fault();
    files.no_demand = bytes_copy(&arena, demand_fault(connections->services->demand));
    hello->files = &files;
    hello->fingerprint = connections->fingerprint;
    link_send(connection->link, 0, 0, hello);
    link_pause(connection->link, false);
    connection->announced = digest_of_message(hello->availability);
    connection->hello = HELLO_SENT;
    connection->has_had_hello = true;
}

static void take_fingerprint(void *context)
{
    struct connections *connections = context;
    connections->fingerprint =
        records_fingerprint(connections->services->records, &connections->fingerprint_arena);
}

/* Sends the Hellos for which a fingerprint has been taken, and has the next one taken. */
static void serve_hellos(void *context)
{
    struct connections *connections = context;
    bool is_wanted = false;
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->list, in_list) {
        if (connection->hello == HELLO_COMING) {
            send_hello(connection);
        } else if (connection->hello == HELLO_WANTED) {
            connection->hello = HELLO_COMING;
            is_wanted = true;
        }
    }
    arena_clear(&connections->fingerprint_arena);
    if (is_wanted)
        work_submit(connections->lane, take_fingerprint, serve_hellos, connections);
}

/* No frame is read until the Hello has left, so that no answer overtakes it. */
static void want_hello(struct connection *connection)
{
    link_pause(connection->link, true);
    connection->hello = HELLO_WANTED;
    if (workers_are_idle(connection->owner->lane))
        serve_hellos(connection->owner);
}

void connections_say_hello(struct connections *connections)
{
    struct connection *connection;
    TAILQ_FOREACH(connection, &connections->list, in_list)
        want_hello(connection);
}

/* The connection to close if its user has too many: their oldest that has not greeted, which may be
 * the new one. */
static struct connection *find_surplus(struct connection *newest, size_t most)
{
    const struct account *account = newest->peer.account;
    if (account->connection_count <= most)
        return NULL;
    struct connection *connection;
    TAILQ_FOREACH(connection, &newest->owner->list, in_list)
        if (connection->peer.account == account && !connection->greeted)
            break;
    return connection;
}

void connections_add(struct connections *connections, struct transport *transport, struct peer peer,
                     const char *origin)
{
    if (connections->on_added)
        watch_soon(connections->on_added);
    static const struct link_handlers handlers = { on_frame, on_room, on_closed };
    struct connection *connection = xalloc(sizeof *connection);
    connection->owner = connections;
    connection->peer = peer;
    connection->name = xformat("%s from %s", peer.account->user.name, origin);
    connection->link = link_new(transport, LINK_AGENT, &handlers, connection);
    link_set_budget(connection->link, &peer.account->frames);
    flows_init(&connection->flows, connection->link);
    connection->sessions =
        (struct sessions){ connections->services, &connection->flows, &connection->peer };
    lab_requests_init(&connection->requests, connections->runner, &connection->peer,
                      connection->link);
    watch_init_timer(&connection->greeting_deadline, on_greeting_deadline, connection);
    watch_after(&connection->greeting_deadline, GREETING_DEADLINE_MS);
    TAILQ_INSERT_TAIL(&connections->list, connection, in_list);
    peer.account->connection_count++;

    size_t most = listener_fair_share(CONNECTIONS_PER_USER_MAX);
    struct connection *surplus = find_surplus(connection, most);
    if (surplus) {
        auto_free char *reason = xformat("a user may have at most %zu connections", most);
        bool is_new = surplus == connection;
        close_connection(surplus, reason);
        if (is_new)
            return;
    }
    if (connections->is_shut)
        close_connection(connection, STOPPING);
    else
        want_hello(connection);
}

bool connections_are_none(const struct connections *connections)
{
    return TAILQ_EMPTY(&connections->list);
}

void connections_shut(struct connections *connections)
{
    connections->is_shut = true;
    list_each_safe(connection, &connections->list, in_list)
        close_connection(connection, STOPPING);
}

void connections_drop_distrusted(struct connections *connections)
{
    const struct tls_context *tls = trust_tls(connections->runner->trust);
    list_each_safe(connection, &connections->list, in_list) {
        X509 *certificate = connection->peer.certificate;
        const char *fault = certificate ? tls_distrust(tls, certificate) : NULL;
        if (!fault)
            continue;
        audit("dropped %s: the certificate %s", connection->name, fault);
        auto_free char *reason = xformat("your certificate %s", fault);
        close_connection(connection, reason);
    }
}

void connections_init(struct connections *connections, const struct runner *runner,
                      const struct session_services *services, struct connection_handlers handlers)
{
    *connections = (struct connections){
        .runner = runner, .services = services, .handlers = handlers, .lane = workers_new(1)
    };
    TAILQ_INIT(&connections->list);
}

void connections_clear(struct connections *connections)
{
    workers_free(connections->lane);
}
