#include "agent/lab/status.h"

#include "agent/agent.h"
#include "base/clock.h"
#include "proto/identity.h"

/* A reply must fit in one frame. */
enum {
    JOBS_LISTED_MAX = 10000,
    NAME_SHOWN_BYTES = 300
};

Rrun__Device *status_of_device(const struct device *device, struct arena *arena)
{
    Rrun__Device *message = arena_new(arena, Rrun__Device, 1);
    rrun__device__init(message);
    message->id = bytes_of(device->id);
    message->model = bytes_of(device->model);
    message->driver = bytes_of(device->driver);
    message->fault = bytes_of(device->fault);
    message->shares = device->shares;
    message_set_list(message, features, arena, &device->features);
    return message;
}

/* Those that bind `user`, or all if that is NULL. */
static Rrun__Outage **list_outages(const struct holds *holds, const char *user, size_t *ret_count,
                                   struct arena *arena)
{
    Rrun__Outage **outages = arena_new(arena, Rrun__Outage *, holds->list.count);
    *ret_count = 0;
    array_each(hold, &holds->list) {
        if (!hold_binds(hold, user))
            continue;
        Rrun__Outage *outage = outages[(*ret_count)++] = arena_new(arena, Rrun__Outage, 1);
        auto_buffer struct buffer text = { 0 };
        hold_describe(holds, hold, &text);
        rrun__outage__init(outage);
        outage->kind = hold->kind;
        if (hold->device != WHOLE_HOST)
            outage->device = bytes_of(holds->devices->list.items[hold->device].id);
        outage->text = bytes_copy(arena, text.data);
        outage->user = bytes_of(hold->user);
        outage->reason = bytes_of(hold->reason);
        outage->until_ms = hold->until_ms;
    }
    return outages;
}

static void list_warnings(const struct lab *lab, const struct peer *peer, struct strings *warnings)
{
    if (peer->certificate)
        certificate_warn_of_expiry(peer->certificate, "your", warnings);
    if (lab->agent->tls)
        certificate_warn_of_expiry(tls_own_certificate(lab->agent->tls), "the runner's", warnings);
}

Rrun__Availability *status_availability(const struct lab *lab, const struct peer *peer,
                                        struct arena *arena)
{
    Rrun__Availability *message = arena_new(arena, Rrun__Availability, 1);
    rrun__availability__init(message);
    message->outages =
        list_outages(&lab->holds, peer->account->user.name, &message->n_outages, arena);
    auto_strings struct strings warnings = { 0 };
    list_warnings(lab, peer, &warnings);
    message_set_list(message, warnings, arena, &warnings);
    return message;
}

unsigned status_count_tickets(const struct tickets *tickets, const struct user *user)
{
    unsigned count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, tickets, in_queue)
        count += ticket->turn.user == user;
    return count;
}

static void list_users(const struct lab *lab, Rrun__LabReply *reply, struct arena *arena)
{
    const struct queue *queue = &lab->agent->queue;
    reply->users = arena_new(arena, Rrun__UserStatus *, HASH_COUNT(lab->accounts));
    for (const struct account *account = lab->accounts; account; account = account->hh.next) {
        Rrun__UserStatus user = RRUN__USER_STATUS__INIT;
        user.name = bytes_of(account->user.name);
        user.running = status_count_tickets(&queue->running, &account->user);
        user.waiting = status_count_tickets(&queue->waiting, &account->user);
        if (user.running || user.waiting)
            reply->users[reply->n_users++] = arena_copy(arena, &user, sizeof user);
    }
}

void status_fill(const struct lab *lab, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena)
{
    const struct agent *agent = lab->agent;
    reply->user = bytes_of(peer->account->user.name);
    reply->is_admin = peer->is_admin;
    reply->is_daemon = agent->is_daemon;
    reply->time_ms = clock_wall_ms();
    reply->slots = agent->queue.slots.total;
    reply->slots_used = agent->queue.slots.used;
    reply->outages = list_outages(&lab->holds, NULL, &reply->n_outages, arena);
    reply->n_devices = agent->devices.list.count;
    reply->devices = arena_new(arena, Rrun__DeviceStatus *, reply->n_devices);
    for (unsigned i = 0; i < reply->n_devices; i++) {
        Rrun__DeviceStatus device = RRUN__DEVICE_STATUS__INIT;
        device.device = status_of_device(&agent->devices.list.items[i], arena);
        device.shares_used = agent->queue.slots.shares_used[i];
        device.checking = health_is_checking(&lab->health, i);
        reply->devices[i] = arena_copy(arena, &device, sizeof device);
    }
    list_users(lab, reply, arena);
    auto_strings struct strings warnings = { 0 };
    list_warnings(lab, peer, &warnings);
    if (lab->save_fault)
        strings_add(&warnings, lab->save_fault);
    message_set_list(reply, warnings, arena, &warnings);
}

static void list_job(const struct agent *agent, const struct ticket *ticket, Rrun__LabReply *reply,
                     struct arena *arena)
{
    if (reply->n_jobs == JOBS_LISTED_MAX)
        return;
    Rrun__QueuedJob job = RRUN__QUEUED_JOB__INIT;
    job.ticket = ticket->turn.number;
    job.user = bytes_of(ticket->turn.user->name);
    job.name = bytes_of(arena_format(arena, "%.*s", NAME_SHOWN_BYTES, ticket->name));
    job.running = ticket->state == TICKET_GRANTED;
    job.stuck = ticket->stuck;
    job.priority = ticket->turn.priority;
    job.in_suite = ticket->turn.in_suite;
    job.age_ms = clock_ms() - ticket->state_since_ms;
    auto_strings struct strings ids = { 0 };
    devices_name(&agent->devices, job.running ? ticket->claim.held : 0, &ids);
    message_set_list(&job, devices, arena, &ids);
    reply->jobs[reply->n_jobs++] = arena_copy(arena, &job, sizeof job);
}

void status_list_jobs(const struct lab *lab, Rrun__LabReply *reply, struct arena *arena)
{
    struct queue *queue = &lab->agent->queue;
    reply->jobs = arena_new(arena, Rrun__QueuedJob *, JOBS_LISTED_MAX);
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->running, in_queue)
        list_job(lab->agent, ticket, reply, arena);
    for (size_t place = 0, count = queue_sort(queue); place < count; place++)
        list_job(lab->agent, queue_at(queue, place), reply, arena);
}
