#include "agent/queue/queue.h"

#include "agent/queue/apart.h"
#include "base/clock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    PROMISE_MS = 5000,
    PROMISE_CHECK_MS = 500,
    MEMORY_CHECK_MS = 500
};

/* Gives the devices that another agent holds. */
static device_set lock_devices(struct queue *queue, device_set wanted)
{
    device_set foreign = 0;
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        if (device_set_has(wanted, i) && !device_lock_take(&queue->locks[queue->lock_of[i]],
                                                           queue->devices->list.items[i].lock_path))
            foreign |= device_set_of(i);
    queue->awaited |= foreign;
    if (foreign)
        watch_after(&queue->later_pass, LOCK_RETRY_MS);
    return foreign;
}

static void unlock_idle_devices(struct queue *queue, void (*unlock)(struct device_lock *lock))
{
    device_set needed = 0;
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        if (queue->slots.shares_used[i] || device_set_has(queue->borrowed | queue->awaited, i))
            needed |= device_set_of(queue->lock_of[i]);
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        if (!device_set_has(needed, i))
            unlock(&queue->locks[i]);
}

bool queue_borrow(struct queue *queue, unsigned device)
{
    if (lock_devices(queue, device_set_of(device)))
        return false;
    queue->borrowed |= device_set_of(device);
    return true;
}

void queue_give_back(struct queue *queue, unsigned device)
{
    queue->borrowed &= ~device_set_of(device);
    queue_reconsider(queue);
}

/* For a ticket whose claim was just granted. If another agent has any of its devices, it takes the
 * grant back and adds those to `blocked`. */
static bool confirm_grant(struct queue *queue, struct ticket *ticket, device_set *blocked)
{
    device_set foreign = lock_devices(queue, ticket->claim.held);
    *blocked |= foreign;
    if (foreign)
        slots_release(&queue->slots, &ticket->claim);
    else
        ticket->turn.user->running++;
    return !foreign;
}

static bool is_guess(const struct ticket *ticket)
{
    enum memory_source source = ticket->claim.memory.source;
    return source == MEMORY_GUESSED || source == MEMORY_LACKED;
}

/* A suite runs a test again if the guess was too low, and a single program cannot. No guess keeps a
 * job waiting for long, since the one in its way may be a server that waits for it. */
static void guess_memory(struct ticket *ticket)
{
    const struct user *user = ticket->turn.user;
    struct memory_claim *memory = &ticket->claim.memory;
    if (!is_guess(ticket))
        return;
    memory->bytes = ticket->guess_ends_ms && clock_ms() >= ticket->guess_ends_ms ? 0
                    : memory->source == MEMORY_LACKED                            ? UINT64_MAX
                    : ticket->turn.in_suite ? user->usual_peak_bytes
                                            : user->largest_peak_bytes;
}

void user_note_peak(struct user *user, uint64_t bytes)
{
    user->usual_peak_bytes = (3 * user->usual_peak_bytes + bytes) / 4;
    user->largest_peak_bytes = LARGER(bytes, user->largest_peak_bytes / 8 * 7);
}

void queue_note_usage(struct queue *queue, struct ticket *ticket, unsigned device, uint64_t bytes)
{
    ticket->turn.user->largest_peak_bytes = LARGER(bytes, ticket->turn.user->largest_peak_bytes);
    ticket->most_seen_bytes = LARGER(bytes, ticket->most_seen_bytes);
    slots_note_usage(&queue->slots, &ticket->claim, device, bytes);
}

void queue_note_outside(struct queue *queue, unsigned device, uint64_t bytes)
{
    if (bytes < queue->slots.memory_outside[device])
        queue_reconsider(queue);
    queue->slots.memory_outside[device] = bytes;
}

/* Closes the devices of jobs that it is kept apart from, until the next pass. Gives false if it is
 * kept off the host. Either way, other tickets may go ahead. */
static bool keep_apart(const struct queue *queue, struct ticket *ticket)
{
    const struct ticket *other;
    TAILQ_FOREACH(other, &queue->running, in_queue) {
        if (!other->with_rules)
            continue;
        if (!ticket->claim.gpus && !other->claim.gpus &&
            apart_on_host(ticket->with_rules, other->with_rules))
            return false;
        ticket->claim.closed |=
            apart_devices(ticket->with_rules, other->with_rules, other->claim.held, queue->devices);
    }
    return true;
}

/* A ticket that waits for memory holds later ones back, but the job in its way may be a server that
 * waits for one of those. So after a while it gives way, for as long as the jobs that were running
 * by then leave it no room anyway. Then it holds back twice as long, so that it cannot starve. */
static void settle_giving_way(const struct queue *queue, struct ticket *ticket)
{
    if (!ticket->holds_until_ms || clock_ms() < ticket->holds_until_ms)
        return;
    struct slots of_earlier = queue->slots;
    const struct ticket *other;
    TAILQ_FOREACH(other, &queue->running, in_queue)
        if (other->state_since_ms >= ticket->holds_until_ms)
            slots_release(&of_earlier, &other->claim);
    ticket->claim.gives_way = !slots_have_memory(&of_earlier, &ticket->claim);
    if (!ticket->claim.gives_way) {
        ticket->hold_ms *= 2;
        ticket->holds_until_ms = clock_ms() + ticket->hold_ms;
    }
}

static bool try_grant(struct queue *queue, struct ticket *ticket, struct slots_pass *pass)
{
    guess_memory(ticket);
    if (ticket->with_rules && !keep_apart(queue, ticket))
        return false;
    settle_giving_way(queue, ticket);
    while (slots_try_grant(&queue->slots, &ticket->claim, pass))
        if (confirm_grant(queue, ticket, &pass->blocked))
            return true;
    return false;
}

static bool is_partner(const struct ticket *ticket, const struct ticket *other)
{
    for (size_t i = 0; i < PIPELINE_CALLS_MAX && ticket->partners[i]; i++)
        if (ticket->partners[i] == other->caller)
            return ticket->turn.user == other->turn.user;
    return false;
}

static bool may_lend(const struct ticket *ticket)
{
    size_t length = 0;
    for (const struct ticket *link = ticket; link; link = link->lender)
        length++;
    return !ticket->borrower && !ticket->stuck && length < PIPELINE_CALLS_MAX;
}

static bool try_join(struct queue *queue, struct ticket *ticket)
{
    const struct claim *claims[PIPELINE_CALLS_MAX];
    size_t count = 0;
    struct ticket *other, *lender = NULL;
    TAILQ_FOREACH(other, &queue->running, in_queue) {
        if (count == PIPELINE_CALLS_MAX || !is_partner(ticket, other))
            continue;
        claims[count++] = &other->claim;
        lender = may_lend(other) ? other : lender;
    }
    for (device_set blocked = queue->paused, before = ~blocked; lender && blocked != before;) {
        before = blocked;
        if (slots_try_join(&queue->slots, &ticket->claim, claims, count, blocked) &&
            confirm_grant(queue, ticket, &blocked)) {
            ticket->lender = lender;
            lender->borrower = ticket;
            return true;
        }
    }
    return false;
}

static void release(struct queue *queue, struct ticket *ticket)
{
    slots_release(&queue->slots, &ticket->claim);
    ticket->turn.user->running--;
    if (ticket->lender)
        ticket->lender->borrower = ticket->borrower;
    if (ticket->borrower)
        ticket->borrower->lender = ticket->lender;
    ticket->lender = ticket->borrower = NULL;
}

static void count_turn(struct queue *queue, struct ticket *served, uint64_t now_ms)
{
    if (served->turn.has_come)
        return;
    served->turn.has_come = true;
    served->turn.user->last_turn = ++queue->turn_count;
    struct ticket *other;
    TAILQ_FOREACH(other, &queue->waiting, in_queue)
        turn_pass_over(&other->turn, &served->turn, now_ms);
}

static void start(struct queue *queue, struct ticket *ticket)
{
    ticket->state_since_ms = clock_ms();
    ticket->waited_ms += ticket->state_since_ms - ticket->ready_since_ms;
    count_turn(queue, ticket, ticket->state_since_ms);
    if (ticket->probe) {
        ticket->state = TICKET_PROMISED;
        ticket->ready = false;
    } else {
        struct ticket *other;
        TAILQ_FOREACH(other, &queue->running, in_queue)
            if (other->claim.held & ticket->claim.held)
                other->had_company = ticket->had_company = true;
        TAILQ_REMOVE(&queue->waiting, ticket, in_queue);
        TAILQ_INSERT_TAIL(&queue->running, ticket, in_queue);
        ticket->state = TICKET_GRANTED;
    }
    ticket->on_granted(ticket->context);
}

size_t queue_sort(struct queue *queue)
{
    queue->order.count = 0;
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->waiting, in_queue)
        array_push(&queue->order, &ticket->turn);
    turns_sort(queue->order.items, queue->order.count, clock_ms(), queue->ageing_ms);
    return queue->order.count;
}

struct ticket *queue_at(const struct queue *queue, size_t place)
{
    return (struct ticket *)((char *)queue->order.items[place] - offsetof(struct ticket, turn));
}

/* Once a job has run for a while, what it was seen to use replaces the guess. Gives whether that
 * is still to come for any. */
static bool end_old_guesses(struct queue *queue, uint64_t now_ms)
{
    bool has_young = false;
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->running, in_queue) {
        if (!is_guess(ticket))
            continue;
        if (now_ms < ticket->state_since_ms + queue->ageing_ms)
            has_young = true;
        else if (slots_lower_memory(&queue->slots, &ticket->claim, ticket->most_seen_bytes))
            queue_reconsider(queue);
    }
    return has_young;
}

/* Otherwise the small jobs that pass it would cost its user this place. */
static void keep_turn_for_memory(struct queue *queue, struct ticket *ticket)
{
    uint64_t now_ms = clock_ms();
    count_turn(queue, ticket, now_ms);
    if (!ticket->guess_ends_ms) {
        ticket->hold_ms = LARGER(queue->ageing_ms, 1);
        ticket->guess_ends_ms = ticket->holds_until_ms = now_ms + queue->ageing_ms;
    }
    bool awaits_guess =
        end_old_guesses(queue, now_ms) || (is_guess(ticket) && ticket->claim.memory.bytes);
    if ((awaits_guess || !ticket->claim.gives_way) && !queue->later_pass.armed)
        watch_after(&queue->later_pass, MEMORY_CHECK_MS);
}

/* Each grant changes whose turn is next, so there is one for each walk. */
static bool grant_next(struct queue *queue)
{
    if (queue->slots.used >= queue->slots.total)
        return false;
    struct slots_pass pass = { .blocked = queue->paused };
    /* A busy device with several shares never falls idle, so it is emptied for a waiting agent. */
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        if (queue->slots.shares_used[i] && device_lock_is_overdue(&queue->locks[queue->lock_of[i]]))
            pass.blocked |= device_set_of(i);
    for (size_t place = 0, count = queue_sort(queue); place < count && !pass.closed; place++) {
        struct ticket *ticket = queue_at(queue, place);
        if (ticket->ready && try_grant(queue, ticket, &pass)) {
            start(queue, ticket);
            return true;
        }
        if (ticket->claim.is_next_for_memory)
            keep_turn_for_memory(queue, ticket);
    }
    return false;
}

static bool join_next(struct queue *queue)
{
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->waiting, in_queue) {
        if (ticket->ready && ticket->partners[0] && try_join(queue, ticket)) {
            start(queue, ticket);
            return true;
        }
    }
    return false;
}

/* A share that was promised to a probe is taken back if the job's files take long to arrive. The
 * ticket stays first in line. */
static void review_ticket(struct queue *queue, struct ticket *ticket, uint64_t now_ms)
{
    if (ticket->state == TICKET_PROMISED &&
        (ticket->ready || now_ms >= ticket->state_since_ms + PROMISE_MS)) {
        release(queue, ticket);
        ticket->state = TICKET_QUEUED;
    }
    struct error why;
    if (!queue->rules.admits(queue->rules.context, ticket, &ticket->claim.closed, &why))
        ticket->on_ousted(ticket->context, RRUN__EXIT__OUTCOME__UNAVAILABLE, why.text);
}

static void run_pass(void *context)
{
    struct queue *queue = context;
    watch_stop(&queue->later_pass);
    queue->awaited = 0;
    unlock_idle_devices(queue, device_lock_give_way);
    queue->paused = queue->rules.before_pass(queue->rules.context);
    uint64_t now_ms = clock_ms();
    list_each_safe(ticket, &queue->waiting, in_queue)
        review_ticket(queue, ticket, now_ms);
    while (grant_next(queue) || join_next(queue))
        continue;
    unsigned place = 0;
    list_each_safe(ticket, &queue->waiting, in_queue) {
        if (ticket->state == TICKET_PROMISED && !queue->later_pass.armed)
            watch_after(&queue->later_pass, PROMISE_CHECK_MS);
        if (ticket->ready && !ticket->told_to_wait) {
            ticket->told_to_wait = true;
            ticket->on_waiting(ticket->context);
        }
        if (place++ < queue->slots.total && ticket->ready && !ticket->probe &&
            !ticket->told_is_near) {
            ticket->told_is_near = true;
            ticket->on_near(ticket->context);
        }
    }
    unlock_idle_devices(queue, device_lock_drop);
}

static unsigned first_with_same_lock(const struct devices *devices, unsigned index)
{
    const char *path = devices->list.items[index].lock_path;
    struct stat own, other;
    if (!path || stat(path, &own) < 0)
        return index;
    for (unsigned i = 0; i < index; i++) {
        path = devices->list.items[i].lock_path;
        if (path && stat(path, &other) == 0 && other.st_dev == own.st_dev &&
            other.st_ino == own.st_ino)
            return i;
    }
    return index;
}

void queue_init(struct queue *queue, const struct devices *devices, struct queue_rules rules)
{
    *queue = (struct queue){ .devices = devices,
                             .rules = rules,
                             .slots.device_count = (unsigned)devices->list.count };
    for (unsigned i = 0; i < devices->list.count; i++) {
        queue->locks[i].fd = -1;
        queue->lock_of[i] = first_with_same_lock(devices, i);
    }
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->running);
    watch_init_timer(&queue->pass, run_pass, queue);
    watch_init_timer(&queue->later_pass, run_pass, queue);
}

void queue_configure(struct queue *queue, unsigned slots, uint64_t ageing_ms)
{
    queue->slots.total = slots;
    queue->ageing_ms = ageing_ms;
    queue->slots.ignores_memory = 0;
    for (unsigned i = 0; i < queue->slots.device_count; i++) {
        const struct device *device = &queue->devices->list.items[i];
        queue->slots.shares[i] = device->shares;
        queue->slots.memory[i] = device->memory_bytes;
        queue->slots.memory_outside[i] = 0;
        queue->slots.ignores_memory |= device->ignores_memory ? device_set_of(i) : 0;
    }
    queue_reconsider(queue);
}

void queue_clear(struct queue *queue)
{
    for (unsigned i = 0; i < queue->slots.device_count; i++)
        device_lock_drop(&queue->locks[i]);
    free(queue->order.items);
    watch_clear(&queue->pass);
    watch_clear(&queue->later_pass);
}

void queue_reconsider(struct queue *queue)
{
    watch_soon(&queue->pass);
}

void queue_add(struct queue *queue, struct ticket *ticket)
{
    ticket->state = TICKET_QUEUED;
    ticket->turn.number = ++queue->ticket_count;
    ticket->turn.since_ms = ticket->state_since_ms = clock_ms();
    TAILQ_INSERT_TAIL(&queue->waiting, ticket, in_queue);
    queue_reconsider(queue);
}

void queue_set_ready(struct queue *queue, struct ticket *ticket)
{
    ticket->ready = true;
    ticket->ready_since_ms = clock_ms();
    queue_reconsider(queue);
}

void queue_set_partners(struct queue *queue, struct ticket *ticket, const uint64_t *callers,
                        size_t count)
{
    for (size_t i = 0; i < PIPELINE_CALLS_MAX; i++)
        ticket->partners[i] = i < count ? callers[i] : 0;
    queue_reconsider(queue);
}

void queue_hand_over(struct queue *queue, struct ticket *probe, struct ticket *to)
{
    queue_add(queue, to);
    if (!probe->probe || probe->state == TICKET_OUTSIDE)
        return;
    to->turn = probe->turn;
    memcpy(to->partners, probe->partners, sizeof to->partners);
    to->state_since_ms = probe->state_since_ms;
    to->waited_ms = probe->waited_ms + (probe->ready ? clock_ms() - probe->ready_since_ms : 0);
    bool promised = probe->state == TICKET_PROMISED;
    queue_remove(queue, probe);
    struct slots_pass pass = { .blocked = queue->paused };
    to->claim.closed = probe->claim.closed;
    if (promised && try_grant(queue, to, &pass))
        to->state = TICKET_PROMISED;
}

void queue_remove(struct queue *queue, struct ticket *ticket)
{
    if (ticket->state == TICKET_OUTSIDE)
        return;
    struct tickets *list = ticket->state == TICKET_GRANTED ? &queue->running : &queue->waiting;
    TAILQ_REMOVE(list, ticket, in_queue);
    if (ticket->state != TICKET_QUEUED)
        release(queue, ticket);
    ticket->state = TICKET_OUTSIDE;
    queue_reconsider(queue);
}

static struct ticket *find_ticket(const struct tickets *tickets, uint64_t number)
{
    struct ticket *ticket;
    TAILQ_FOREACH(ticket, tickets, in_queue)
        if (ticket->turn.number == number)
            return ticket;
    return NULL;
}

struct ticket *queue_find(const struct queue *queue, uint64_t number)
{
    struct ticket *ticket = find_ticket(&queue->running, number);
    return ticket ? ticket : find_ticket(&queue->waiting, number);
}

unsigned queue_count_stuck(const struct queue *queue)
{
    unsigned count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->running, in_queue)
        count += ticket->stuck;
    return count;
}

unsigned tickets_count_of_user(const struct tickets *tickets, const struct user *user)
{
    unsigned count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, tickets, in_queue)
        count += ticket->turn.user == user;
    return count;
}
