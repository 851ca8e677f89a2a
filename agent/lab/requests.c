#include "agent/lab/requests.h"

#include "agent/lab/checkup.h"
#include "agent/lab/status.h"
#include "base/clock.h"
#include "base/units.h"

#include <inttypes.h>

#define DRAINED RRUN__OUTAGE__KIND__DRAINED
#define RESERVED RRUN__OUTAGE__KIND__RESERVED
#define RESERVATION_MAX_MS (366ULL * 24 * 3600 * 1000)
enum {
    REASON_MAX_BYTES = 500
};

struct order {
    struct lab *lab;
    const Rrun__LabRequest *request;
    const char *user;
    bool is_admin;
    int targets[DEVICES_MAX]; /* devices, or just WHOLE_HOST */
    size_t target_count;
};

static bool covers(const struct order *order, int device)
{
    for (size_t i = 0; i < order->target_count; i++)
        if (order->targets[i] == device || order->targets[i] == WHOLE_HOST)
            return true;
    return false;
}

static int refuse_for(const struct order *order, const struct hold *hold, const char *remedy,
                      struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    hold_describe(&order->lab->holds, hold, &text);
    return error_set(err, 0, "%s\n%s", text.data, remedy);
}

static void put_holds(const struct order *order, Rrun__Outage__Kind kind, uint64_t until_ms)
{
    struct holds *holds = &order->lab->holds;
    for (size_t i = 0; i < order->target_count; i++) {
        holds_put(holds, (struct hold){ kind, order->targets[i], .until_ms = until_ms },
                  order->user, text_of(order->request->reason));
        auto_buffer struct buffer text = { 0 };
        hold_describe(holds, holds_find(holds, kind, order->targets[i]), &text);
        lab_log(order->lab, "%s", text.data);
    }
    lab_on_holds_changed(order->lab);
}

static void lift_hold(const struct order *order, Rrun__Outage__Kind kind, int device)
{
    if (holds_lift(&order->lab->holds, kind, device))
        lab_log(order->lab, "%s %s %s", order->user, kind == DRAINED ? "resumed" : "released",
                device == WHOLE_HOST ? "the host"
                                     : order->lab->agent->devices.list.items[device].id);
}

static int reserve(const struct order *order, struct error *err)
{
    uint64_t duration_ms = order->request->duration_ms,
             most_ms = order->lab->agent->config.max_reservation_ms;
    if (!duration_ms || duration_ms > RESERVATION_MAX_MS)
        return error_set(err, 0, "a reservation must last for some time, and at most a year");
    if (duration_ms > most_ms && !order->is_admin)
        return error_set(
            err, 0, "a reservation here lasts at most %s\nonly an admin may reserve for longer",
            units_show_time(most_ms).text);
    array_each(hold, &order->lab->holds.list)
        if (hold->kind == RESERVED && hold_binds(hold, order->user) &&
            (hold->device == WHOLE_HOST || covers(order, hold->device)))
            return refuse_for(order, hold, "wait for its end, or have it released", err);
    put_holds(order, RESERVED, clock_wall_ms() + duration_ms);
    return 0;
}

/* One's own reservations if there are any, and otherwise everybody's. */
static int release(const struct order *order, struct error *err)
{
    struct holds *holds = &order->lab->holds;
    const struct hold *foreign = NULL, *of_host = holds_find(holds, RESERVED, WHOLE_HOST);
    bool has_own = false;
    array_each(hold, &holds->list) {
        if (hold->kind == RESERVED && covers(order, hold->device)) {
            has_own |= !hold_binds(hold, order->user);
            foreign = hold_binds(hold, order->user) ? hold : foreign;
        }
    }
    if (of_host && !covers(order, WHOLE_HOST))
        return refuse_for(order, of_host, "release the whole host, with no --device", err);
    if (foreign && !has_own && !order->is_admin)
        return refuse_for(order, foreign, "only its owner or an admin may release it", err);
    for (int device = WHOLE_HOST; device < (int)holds->devices->list.count; device++) {
        const struct hold *hold = holds_find(holds, RESERVED, device);
        if (hold && covers(order, device) && (!has_own || !hold_binds(hold, order->user)))
            lift_hold(order, RESERVED, device);
    }
    lab_on_holds_changed(order->lab);
    return 0;
}

static int drain(const struct order *order, struct error *err)
{
    if (!order->request->reason.len)
        return error_set(err, 0, "a drain needs a reason");
    put_holds(order, DRAINED, 0);
    return 0;
}

static int resume(const struct order *order, struct error *err)
{
    array_each(hold, &order->lab->holds.list)
        if (hold->borrowed && hold->kind != RRUN__OUTAGE__KIND__RESERVED &&
            covers(order, hold->device)) {
            auto_free char *remedy = xformat("the daemon that keeps this is down; start it, or "
                                             "have %s removed and then run 'rrun keeper stop'",
                                             order->lab->posted_path);
            return refuse_for(order, hold, remedy, err);
        }
    for (size_t i = 0; i < order->target_count; i++)
        lift_hold(order, DRAINED, order->targets[i]);
    for (unsigned i = 0; i < order->lab->health.count; i++)
        if (covers(order, (int)i))
            health_recover(&order->lab->health, i, !covers(order, WHOLE_HOST));
    lab_on_holds_changed(order->lab);
    return 0;
}

static struct ticket *find_ticket(const struct tickets *tickets, uint64_t number)
{
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, tickets, in_queue)
        if (ticket->turn.number == number)
            return ticket;
    return NULL;
}

static int cancel(const struct order *order, struct error *err)
{
    const struct queue *queue = &order->lab->agent->queue;
    uint64_t number = order->request->ticket;
    struct ticket *ticket = find_ticket(&queue->running, number);
    if (!ticket && !(ticket = find_ticket(&queue->waiting, number)))
        return error_set(err, 0, "no job has the ticket %" PRIu64 "; it may have ended", number);
    const char *owner = ticket->turn.user->name;
    if (!order->is_admin && !string_is(owner, order->user))
        return error_set(err, 0, "that job is %s's, and only an admin may end other people's work",
                         owner);
    if (ticket->stuck)
        return error_set(err, 0, "that job has ended, but one of its processes survives SIGKILL");
    const char *why = text_of(order->request->reason);
    auto_free char *reason = xformat("ended by %s%s%s", order->user, *why ? ": " : "", why);
    lab_log(order->lab, "%s's %.200s is %s", owner, ticket->name, reason);
    ticket->on_ousted(ticket->context, RRUN__EXIT__OUTCOME__CANCELLED, reason);
    return 0;
}

/* The CA's signature is the authority, so anybody may bring the list. */
static int take_revoked(const struct order *order, struct error *err)
{
    return tls_gate_take_revoked(order->lab->agent->tls_gate, text_of(order->request->revoked),
                                 err);
}

static const struct action {
    int (*carry_out)(const struct order *order, struct error *err);
    const char *verb;
    bool needs_daemon, needs_admin;
} actions[] = {
    [RRUN__LAB_REQUEST__ACTION__RESERVE] = { reserve, "reserve", true },
    [RRUN__LAB_REQUEST__ACTION__RELEASE] = { release, "release", true },
    [RRUN__LAB_REQUEST__ACTION__DRAIN] = { drain, "drain", true, true },
    [RRUN__LAB_REQUEST__ACTION__RESUME] = { resume, "resume", false, true },
    [RRUN__LAB_REQUEST__ACTION__CANCEL] = { cancel, "cancel" },
    [RRUN__LAB_REQUEST__ACTION__REVOKE] = { take_revoked, "revoke certificates on", true },
};

static int find_targets(struct order *order, struct error *err)
{
    const struct devices *devices = &order->lab->agent->devices;
    const Rrun__LabRequest *request = order->request;
    for (size_t i = 0; i < request->n_devices; i++) {
        int device = devices_find(devices, text_of(request->devices[i]));
        if (device < 0) {
            auto_strings struct strings ids = { 0 };
            devices_name(devices, ~(device_set)0, &ids);
            auto_free char *known = strings_join(&ids, ", ");
            return error_set(err, 0, "there is no device '%s'; this host has %s",
                             text_of(request->devices[i]), ids.count ? known : "none");
        }
        if (!covers(order, device))
            order->targets[order->target_count++] = device;
    }
    if (!order->target_count)
        order->targets[order->target_count++] = WHOLE_HOST;
    return 0;
}

static int carry_out(struct lab *lab, const struct peer *peer, const Rrun__LabRequest *request,
                     struct error *err)
{
    if ((size_t)request->action >= COUNT_OF(actions))
        return error_set(err, 0, "rrun-agent " RRUN_VERSION " cannot do that\nupgrade it");
    const struct action *action = &actions[request->action];
    struct order order = { lab, request, peer->account->user.name, peer->is_admin };
    if (!action->carry_out)
        return 0;
    if (action->needs_daemon && !lab->agent->is_daemon)
        return error_set(err, 0,
                         "cannot %s a host that runs no daemon: other users would not know of it\n"
                         "start its daemon, or set one up with 'rrun install'",
                         action->verb);
    if (action->needs_admin && !order.is_admin)
        return error_set(err, 0,
                         "only an admin may %s, and %s is none\n"
                         "use an identity from 'rrun pki issue DIR --user NAME --admin'",
                         action->verb, order.user);
    if (request->reason.len > REASON_MAX_BYTES)
        return error_set(err, 0, "a reason may have at most %d bytes", REASON_MAX_BYTES);
    return find_targets(&order, err) < 0 ? -1 : action->carry_out(&order, err);
}

int requests_on_frame(struct connection *connection, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__LabRequest *request = frame_unpack(frame, &arena, err);
    if (!request)
        return -1;
    struct lab *lab = &connection->agent->lab;
    Rrun__LabReply reply = RRUN__LAB_REPLY__INIT;
    kernel_log_catch_up(&lab->health.kernel_log);
    if (carry_out(lab, &connection->peer, request, err) < 0)
        reply.refusal = bytes_copy(&arena, err->text);
    if (request->action == RRUN__LAB_REQUEST__ACTION__QUEUE)
        status_list_jobs(lab, &reply, &arena);
    if (request->action == RRUN__LAB_REQUEST__ACTION__DOCTOR)
        checkup_run(lab->agent, &connection->peer, &reply, &arena);
    status_fill(lab, &connection->peer, &reply, &arena);
    link_send(connection->link, frame->session, frame->id, &reply);
    return 0;
}
