#include "agent/server/status.h"

#include "agent/jobs/request.h"
#include "base/arch.h"
#include "base/clock.h"
#include "proto/identity.h"

#include <limits.h>
#include <unistd.h>

/* A reply must fit in one frame. */
enum {
    JOBS_LISTED_MAX = 10000,
    NAME_SHOWN_BYTES = 300
};

static Rrun__Device *describe_device(const struct runner *runner, size_t index, struct arena *arena)
{
    const struct device *device = &runner->devices->list.items[index];
    Rrun__Device *message = arena_new(arena, Rrun__Device, 1);
    rrun__device__init(message);
    message->id = bytes_of(device->id);
    message->model = bytes_of(device->model);
    message->driver = bytes_of(installed_last(runner->drivers)->of_device[index]);
    message->fault = bytes_of(device->fault);
    message->shares = device->shares;
    message->memory_bytes = device->memory_bytes;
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

static void list_warnings(const struct runner *runner, const struct peer *peer,
                          struct strings *warnings)
{
    if (peer->certificate)
        certificate_warn_of_expiry(peer->certificate, "your", warnings);
    if (runner->trust)
        certificate_warn_of_expiry(tls_own_certificate(trust_tls(runner->trust)), "the runner's",
                                   warnings);
}

Rrun__Availability *status_availability(const struct runner *runner, const struct peer *peer,
                                        struct arena *arena)
{
    Rrun__Availability *message = arena_new(arena, Rrun__Availability, 1);
    rrun__availability__init(message);
    message->outages = list_outages(&runner->policy->outages.holds, peer->account->user.name,
                                    &message->n_outages, arena);
    auto_strings struct strings warnings = { 0 };
    list_warnings(runner, peer, &warnings);
    message_set_list(message, warnings, arena, &warnings);
    return message;
}

Rrun__Hello *status_hello(const struct runner *runner, const struct peer *peer, struct arena *arena)
{
    Rrun__Hello *hello = arena_new(arena, Rrun__Hello, 1);
    rrun__hello__init(hello);
    char name[HOST_NAME_MAX + 1] = "";
    (void)gethostname(name, sizeof name - 1);
    hello->protocol = PROTOCOL_VERSION;
    hello->oldest_protocol = PROTOCOL_OLDEST_VERSION;
    hello->version = bytes_of(RRUN_VERSION);
    hello->name = bytes_copy(arena, name);
    hello->architecture = bytes_of(ARCH_NAME);
    hello->slots = runner->queue->slots.total;
    const struct driver_versions *versions = installed_last(runner->drivers);
    hello->driver = bytes_of(versions->cpu.version);
    hello->driver_name = bytes_of(versions->cpu.name);
    hello->isolation_fault = bytes_of(runner->isolation->fault);
    message_set_list(hello, features, arena, &runner->config->features);
    auto_strings struct strings abilities = { 0 };
    for (const char *const *ability = request_abilities; *ability; ability++)
        strings_add(&abilities, *ability);
    message_set_list(hello, abilities, arena, &abilities);
    hello->devices = arena_new(arena, Rrun__Device *, runner->devices->list.count);
    hello->n_devices = runner->devices->list.count;
    for (size_t i = 0; i < hello->n_devices; i++)
        hello->devices[i] = describe_device(runner, i, arena);
    hello->availability = status_availability(runner, peer, arena);
    return hello;
}

static void list_users(const struct runner *runner, Rrun__LabReply *reply, struct arena *arena)
{
    const struct queue *queue = runner->queue;
    reply->users =
        arena_new(arena, Rrun__UserStatus *, HASH_COUNT(runner->policy->accounts.by_name));
    for (const struct account *account = runner->policy->accounts.by_name; account;
         account = account->hh.next) {
        Rrun__UserStatus user = RRUN__USER_STATUS__INIT;
        user.name = bytes_of(account->user.name);
        user.running = tickets_count_of_user(&queue->running, &account->user);
        user.waiting = tickets_count_of_user(&queue->waiting, &account->user);
        if (user.running || user.waiting)
            reply->users[reply->n_users++] = arena_copy(arena, &user, sizeof user);
    }
}

void status_fill(const struct runner *runner, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena)
{
    reply->user = bytes_of(peer->account->user.name);
    reply->is_admin = peer->is_admin;
    reply->is_daemon = runner->config->is_daemon;
    reply->time_ms = clock_wall_ms();
    reply->slots = runner->queue->slots.total;
    reply->slots_used = runner->queue->slots.used;
    reply->outages = list_outages(&runner->policy->outages.holds, NULL, &reply->n_outages, arena);
    reply->n_devices = runner->devices->list.count;
    reply->devices = arena_new(arena, Rrun__DeviceStatus *, reply->n_devices);
    for (unsigned i = 0; i < reply->n_devices; i++) {
        Rrun__DeviceStatus device = RRUN__DEVICE_STATUS__INIT;
        device.device = describe_device(runner, i, arena);
        device.shares_used = runner->queue->slots.shares_used[i];
        device.checking = health_is_checking(&runner->policy->health, i);
        reply->devices[i] = arena_copy(arena, &device, sizeof device);
    }
    list_users(runner, reply, arena);
    auto_strings struct strings warnings = { 0 };
    list_warnings(runner, peer, &warnings);
    if (runner->policy->outages.save_fault)
        strings_add(&warnings, runner->policy->outages.save_fault);
    message_set_list(reply, warnings, arena, &warnings);
}

static void list_job(const struct runner *runner, const struct ticket *ticket,
                     Rrun__LabReply *reply, struct arena *arena)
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
    devices_name(runner->devices, job.running ? ticket->claim.held : 0, &ids);
    message_set_list(&job, devices, arena, &ids);
    reply->jobs[reply->n_jobs++] = arena_copy(arena, &job, sizeof job);
}

void status_list_jobs(const struct runner *runner, Rrun__LabReply *reply, struct arena *arena)
{
    struct queue *queue = runner->queue;
    reply->jobs = arena_new(arena, Rrun__QueuedJob *, JOBS_LISTED_MAX);
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->running, in_queue)
        list_job(runner, ticket, reply, arena);
    for (size_t place = 0, count = queue_sort(queue); place < count; place++)
        list_job(runner, queue_at(queue, place), reply, arena);
}
