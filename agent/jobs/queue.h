/* The agent's one queue, across all controllers, and the locks that keep other agents off a device
 * while this one uses it. */
#pragma once

#include "agent/devices/device.h"
#include "agent/jobs/slots.h"
#include "base/loop.h"

#include <sys/queue.h>

struct ticket {
    struct claim claim;
    bool ready; /* its inputs are there; until then it keeps its place but is passed over */
    enum {
        TICKET_OUTSIDE,
        TICKET_QUEUED,
        TICKET_GRANTED
    } state;
    bool told_to_wait;
    /* Neither may add or remove another ticket. */
    void (*on_granted)(void *context);
    void (*on_waiting)(void *context);
    void *context;
    TAILQ_ENTRY(ticket) in_queue;
};

struct queue {
    const struct devices *devices;
    struct slots slots;
    int lock_fds[DEVICES_MAX];
    TAILQ_HEAD(, ticket) waiting;
    struct watch pass;
};

void queue_init(struct queue *queue, const struct devices *devices, unsigned slots);
void queue_clear(struct queue *queue);
void queue_add(struct queue *queue, struct ticket *ticket);
void queue_set_ready(struct queue *queue, struct ticket *ticket);
/* Gives up the ticket's place, or what it holds. */
void queue_remove(struct queue *queue, struct ticket *ticket);
