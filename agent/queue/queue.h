/* The agent's one queue, across all controllers. A job holds a ticket in it, which waits for a slot
 * and for shares of devices. Others may read the queue, and change it only through these calls. */
#pragma once

#include "agent/devices/device.h"
#include "agent/devices/lock.h"
#include "agent/queue/slots.h"
#include "agent/queue/turns.h"
#include "base/loop.h"

#include <sys/queue.h>

enum {
    PIPELINE_CALLS_MAX = 32
};

struct ticket {
    /* The owner sets these, and the user, priority and in_suite of `turn`. */
    struct claim claim;
    struct turn turn;
    const char *name;
    uint64_t caller; /* as in Start, or 0 */
    bool probe;      /* once granted, it keeps its share for a few seconds, for queue_hand_over() */
    /* None may add or remove another ticket. on_ousted() ends the job, whether it runs or not. */
    void (*on_granted)(void *context);
    void (*on_waiting)(void *context);
    /* It is among the longest waiting. There are never more of those than slots. */
    void (*on_near)(void *context);
    void (*on_ousted)(void *context, Rrun__Exit__Outcome outcome, const char *reason);
    void *context;
    const Rrun__Start *with_rules; /* its job's, if that has `apart` rules; else NULL */

    enum {
        TICKET_OUTSIDE,
        TICKET_QUEUED,
        TICKET_PROMISED, /* it holds a share, but nothing runs yet */
        TICKET_GRANTED
    } state;
    bool ready; /* its inputs are there; until then it keeps its place but is passed over */
    bool told_to_wait, told_is_near;
    bool had_company, disturbed; /* as in Exit */
    bool stuck;                  /* it has ended, but a process survived SIGKILL */
    uint64_t state_since_ms;
    uint64_t guess_ends_ms;                /* set once it is next for memory */
    uint64_t holds_until_ms, hold_ms;      /* likewise; see settle_giving_way() */
    uint64_t most_seen_bytes;              /* of GPU memory, on any one device */
    uint64_t ready_since_ms, waited_ms;    /* for its turn, and not for its inputs */
    uint64_t counted_until_ms;             /* for policy/meter.c */
    uint64_t partners[PIPELINE_CALLS_MAX]; /* callers, and then zeros */
    /* The tickets of a pipeline that run on one share form a chain, which grows only at its end. So
     * of many calls that one stage starts side by side, one at a time gets in this way. */
    struct ticket *lender, *borrower;
    TAILQ_ENTRY(ticket) in_queue;
};

struct queue_rules {
    /* Gives false, and why, if too much is out of service for the ticket to run. Otherwise
     * `ret_closed` are the devices that it must keep off. */
    bool (*admits)(void *context, const struct ticket *ticket, device_set *ret_closed,
                   struct error *why);
    /* Comes before each pass, which follows every change. Gives the devices on which nothing may
     * start just now; tickets wait for those. */
    device_set (*before_pass)(void *context);
    void *context;
};

TAILQ_HEAD(tickets, ticket);

struct queue {
    const struct devices *devices;
    struct queue_rules rules;
    struct slots slots;
    uint64_t ageing_ms, ticket_count, turn_count;
    device_set paused;   /* what before_pass() gave last */
    device_set borrowed; /* stay locked although no ticket holds them */
    device_set awaited;  /* another agent has them, and a ticket of this pass waits for that */
    struct device_lock locks[DEVICES_MAX];
    /* Devices that lie behind one node, as the tiles of a card do, share the first one's lock. */
    unsigned lock_of[DEVICES_MAX];
    struct tickets waiting, running;
    ARRAY(struct turn *) order;
    struct watch pass, later_pass;
};

void queue_init(struct queue *queue, const struct devices *devices, struct queue_rules rules);
/* Takes the devices' shares anew. Running jobs keep what they hold. */
void queue_configure(struct queue *queue, unsigned slots, uint64_t ageing_ms);
void queue_clear(struct queue *queue);

void queue_add(struct queue *queue, struct ticket *ticket);
void queue_set_ready(struct queue *queue, struct ticket *ticket);
/* Names the callers that are in one pipeline with a waiting ticket's. Their jobs may be unable to
 * end before this one runs, so it is granted beside any that runs, if that is the same user's. */
void queue_set_partners(struct queue *queue, struct ticket *ticket, const uint64_t *callers,
                        size_t count);
/* Instead of queue_add(): `to` takes the probe's place or its turn, and the probe is removed. */
void queue_hand_over(struct queue *queue, struct ticket *probe, struct ticket *to);
/* Gives up the ticket's place, or what it holds. */
void queue_remove(struct queue *queue, struct ticket *ticket);
/* To be called when the rules have changed. */
void queue_reconsider(struct queue *queue);

/* What was measured of a device's memory: as held by a ticket, and as taken by no job. */
void queue_note_usage(struct queue *queue, struct ticket *ticket, unsigned device, uint64_t bytes);
void queue_note_outside(struct queue *queue, unsigned device, uint64_t bytes);
/* A job of the user's has ended with this peak. */
void user_note_peak(struct user *user, uint64_t bytes);

/* Keeps other agents off a device until queue_give_back(). If one has it, this fails and another
 * pass follows soon. */
bool queue_borrow(struct queue *queue, unsigned device);
void queue_give_back(struct queue *queue, unsigned device);

/* Whether it runs or waits. NULL if no ticket has that number. */
struct ticket *queue_find(const struct queue *queue, uint64_t number);
unsigned queue_count_stuck(const struct queue *queue);
unsigned tickets_count_of_user(const struct tickets *tickets, const struct user *user);
/* Sorts the waiting tickets by their turns, and gives their number. */
size_t queue_sort(struct queue *queue);
/* The ticket at that place after queue_sort(). */
struct ticket *queue_at(const struct queue *queue, size_t place);
