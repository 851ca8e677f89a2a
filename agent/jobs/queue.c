#include "agent/jobs/queue.h"

#include "base/fd.h"

#include <fcntl.h>
#include <sys/file.h>

/* flock cannot be waited for in an event loop. */
enum {
    LOCK_RETRY_MS = 25
};

/* Gives the devices that another agent holds. */
static device_set lock_devices(struct queue *queue, device_set wanted)
{
    device_set foreign = 0;
    for (unsigned i = 0; i < queue->slots.device_count; i++) {
        const char *path = queue->devices->list.items[i].lock_path;
        if (!device_set_has(wanted, i) || queue->lock_fds[i] >= 0 || !path)
            continue;
        auto_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
            foreign |= (device_set)1 << i;
        else
            queue->lock_fds[i] = fd_take(&fd);
    }
    return foreign;
}

static void unlock_idle_devices(struct queue *queue)
{
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        if (!queue->slots.shares_used[i])
            fd_close(&queue->lock_fds[i]);
}

static bool try_grant(struct queue *queue, struct ticket *ticket, struct slots_pass *pass)
{
    while (slots_try_grant(&queue->slots, &ticket->claim, pass)) {
        device_set foreign = lock_devices(queue, ticket->claim.held);
        if (!foreign)
            return true;
        slots_release(&queue->slots, &ticket->claim);
        pass->blocked |= foreign;
        watch_after(&queue->pass, LOCK_RETRY_MS);
    }
    return false;
}

static void run_pass(void *context)
{
    struct queue *queue = context;
    struct slots_pass pass = { 0 };
    list_each_safe(ticket, &queue->waiting, in_queue) {
        if (!ticket->ready)
            continue;
        if (try_grant(queue, ticket, &pass)) {
            TAILQ_REMOVE(&queue->waiting, ticket, in_queue);
            ticket->state = TICKET_GRANTED;
            ticket->on_granted(ticket->context);
        } else if (!ticket->told_to_wait) {
            ticket->told_to_wait = true;
            ticket->on_waiting(ticket->context);
        }
    }
    unlock_idle_devices(queue);
}

void queue_init(struct queue *queue, const struct devices *devices, unsigned slots)
{
    *queue = (struct queue){ .devices = devices,
                             .slots = { .total = slots,
                                        .device_count = (unsigned)devices->list.count } };
    for (size_t i = 0; i < devices->list.count; i++) {
        queue->slots.shares[i] = devices->list.items[i].shares;
        queue->lock_fds[i] = -1;
    }
    TAILQ_INIT(&queue->waiting);
    watch_init_timer(&queue->pass, run_pass, queue);
}

void queue_clear(struct queue *queue)
{
    unlock_idle_devices(queue);
    watch_clear(&queue->pass);
}

void queue_add(struct queue *queue, struct ticket *ticket)
{
    ticket->state = TICKET_QUEUED;
    TAILQ_INSERT_TAIL(&queue->waiting, ticket, in_queue);
}

void queue_set_ready(struct queue *queue, struct ticket *ticket)
{
    ticket->ready = true;
    watch_soon(&queue->pass);
}

void queue_remove(struct queue *queue, struct ticket *ticket)
{
    if (ticket->state == TICKET_OUTSIDE)
        return;
    if (ticket->state == TICKET_QUEUED)
        TAILQ_REMOVE(&queue->waiting, ticket, in_queue);
    else
        slots_release(&queue->slots, &ticket->claim);
    ticket->state = TICKET_OUTSIDE;
    watch_soon(&queue->pass);
}
