#include "agent/server/actions.h"

#include "agent/policy/audit.h"
#include "base/clock.h"
#include "base/units.h"

#include <inttypes.h>

#define DRAINED RRUN__OUTAGE__KIND__DRAINED
#define RESERVED RRUN__OUTAGE__KIND__RESERVED
#define RESERVATION_MAX_MS (366ULL * 24 * 3600 * 1000)
enum {
    REASON_MAX_BYTES = 500
};

struct lab_order {
    const struct runner *runner;
    const Rrun__LabRequest *request;
    const char *user;
    bool is_admin;
    int targets[DEVICES_MAX]; /* devices, or just WHOLE_HOST */
    size_t target_count;
};

static bool covers(const struct lab_order *order, int device)
{
    for (size_t i = 0; i < order->target_count; i++)
        if (order->targets[i] == device || order->targets[i] == WHOLE_HOST)
            return true;
    return false;
}

static int refuse_for(const struct lab_order *order, const struct hold *hold, const char *remedy,
                      struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    hold_describe(&order->runner->policy->outages.holds, hold, &text);
    return error_set(err, 0, "%s\n%s", text.data, remedy);
}

static void put_holds(const struct lab_order *order, Rrun__Outage__Kind kind, uint64_t until_ms)
{
    struct holds *holds = &order->runner->policy->outages.holds;
    for (size_t i = 0; i < order->target_count; i++) {
        holds_put(holds, (struct hold){ kind, order->targets[i], .until_ms = until_ms },
                  order->user, text_of(order->request->reason));
        auto_buffer struct buffer text = { 0 };
        hold_describe(holds, holds_find(holds, kind, order->targets[i]), &text);
        audit("%s", text.data);
    }
    outages_commit(&order->runner->policy->outages);
}

static void lift_hold(const struct lab_order *order, Rrun__Outage__Kind kind, int device)
{
    if (holds_lift(&order->runner->policy->outages.holds, kind, device))
        audit("%s %s %s", order->user, kind == DRAINED ? "resumed" : "released",
              device == WHOLE_HOST ? "the host" : order->runner->devices->list.items[device].id);
}

static int reserve(const struct lab_order *order, struct error *err)
{
    uint64_t duration_ms = order->request->duration_ms,
             most_ms = order->runner->config->max_reservation_ms;
    if (!duration_ms || duration_ms > RESERVATION_MAX_MS)
        return error_set(err, 0, "a reservation must last for some time, and at most a year");
    if (duration_ms > most_ms && !order->is_admin)
        return error_set(
            err, 0, "a reservation here lasts at most %s\nonly an admin may reserve for longer",
            units_show_time(most_ms).text);
    array_each(hold, &order->runner->policy->outages.holds.list)
        if (hold->kind == RESERVED && hold_binds(hold, order->user) &&
            (hold->device == WHOLE_HOST || covers(order, hold->device)))
            return refuse_for(order, hold, "wait for its end, or have it released", err);
    put_holds(order, RESERVED, clock_wall_ms() + duration_ms);
    return 0;
}

/* One's own reservations if there are any, and otherwise everybody's. */
static int release(const struct lab_order *order, struct error *err)
{
    struct holds *holds = &order->runner->policy->outages.holds;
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
    outages_commit(&order->runner->policy->outages);
    return 0;
}

static int drain(const struct lab_order *order, struct error *err)
{
    if (!order->request->reason.len)
        return error_set(err, 0, "a drain needs a reason");
    put_holds(order, DRAINED, 0);
    return 0;
}

static int resume(const struct lab_order *order, struct error *err)
{
    array_each(hold, &order->runner->policy->outages.holds.list)
        if (hold->borrowed && hold->kind != RRUN__OUTAGE__KIND__RESERVED &&
            covers(order, hold->device)) {
            auto_free char *remedy = xformat("the daemon that keeps this is down; start it, or "
                                             "have %s removed and then run 'rrun keeper stop'",
                                             order->runner->policy->outages.posted_path);
            return refuse_for(order, hold, remedy, err);
        }
    for (size_t i = 0; i < order->target_count; i++)
        lift_hold(order, DRAINED, order->targets[i]);
    for (unsigned i = 0; i < order->runner->policy->health.count; i++)
        if (covers(order, (int)i))
            health_recover(&order->runner->policy->health, i, !covers(order, WHOLE_HOST));
    outages_commit(&order->runner->policy->outages);
    return 0;
}

static int cancel(const struct lab_order *order, struct error *err)
{
    uint64_t number = order->request->ticket;
    struct ticket *ticket = queue_find(order->runner->queue, number);
    if (!ticket)
        return error_set(err, 0, "no job has the ticket %" PRIu64 "; it may have ended", number);
    const char *owner = ticket->turn.user->name;
    if (!order->is_admin && !string_is(owner, order->user))
        return error_set(err, 0, "that job is %s's, and only an admin may end other people's work",
                         owner);
    if (ticket->stuck)
        return error_set(err, 0, "that job has ended, but one of its processes survives SIGKILL");
    const char *why = text_of(order->request->reason);
    auto_free char *reason = xformat("ended by %s%s%s", order->user, *why ? ": " : "", why);
    audit("%s's %.200s is %s", owner, ticket->name, reason);
    ticket->on_ousted(ticket->context, RRUN__EXIT__OUTCOME__CANCELLED, reason);
    return 0;
}

static const struct action {
    int (*carry_out)(const struct lab_order *order, struct error *err);
    const char *verb;
    bool needs_daemon, needs_admin;
} actions[] = {
    [RRUN__LAB_REQUEST__ACTION__RESERVE] = { reserve, "reserve", true },
    [RRUN__LAB_REQUEST__ACTION__RELEASE] = { release, "release", true },
    [RRUN__LAB_REQUEST__ACTION__DRAIN] = { drain, "drain", true, true },
    [RRUN__LAB_REQUEST__ACTION__RESUME] = { resume, "resume", false, true },
    [RRUN__LAB_REQUEST__ACTION__CANCEL] = { cancel, "cancel" },
    /* The CA's signature is the authority, so anybody may bring the list. */
    [RRUN__LAB_REQUEST__ACTION__REVOKE] = { NULL, "revoke certificates on", true },
};

static int find_targets(struct lab_order *order, struct error *err)
{
    const struct devices *devices = order->runner->devices;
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
        device_set covered = devices_covered_by(devices, (size_t)device);
        for (int part = 0; part < DEVICES_MAX; part++)
            if (device_set_has(covered, (size_t)part) && !covers(order, part))
                order->targets[order->target_count++] = part;
    }
    if (!order->target_count)
        order->targets[order->target_count++] = WHOLE_HOST;
    return 0;
}

int actions_carry_out(const struct runner *runner, const struct peer *peer,
                      const Rrun__LabRequest *request, struct error *err)
{
    if ((size_t)request->action >= COUNT_OF(actions))
        return error_set(err, 0, "rrun-agent " RRUN_VERSION " cannot do that\nupgrade it");
    const struct action *action = &actions[request->action];
    struct lab_order order = { runner, request, peer->account->user.name, peer->is_admin };
    if (!action->verb)
        return 0;
    if (action->needs_daemon && !runner->config->is_daemon)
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
    if (find_targets(&order, err) < 0)
        return -1;
    return action->carry_out ? action->carry_out(&order, err) : 0;
}
