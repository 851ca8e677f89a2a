/* The agent's queue on a real loop, with two devices and no agent around it. */
#include "agent/queue/queue.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    AGEING_MS = 3600 * 1000,
    BOTH = 3
};

struct customer {
    struct ticket ticket;
    unsigned grants, waits, nears, oustings;
};

static struct queue queue;
static struct user ann, bob;
static device_set paused, closed;
static const struct user *barred;

static bool admits(void *context, const struct ticket *ticket, device_set *ret_closed,
                   struct error *why)
{
    (void)context;
    *ret_closed = closed;
    error_format(why, 0, "drained");
    return ticket->turn.user != barred;
}

static device_set before_pass(void *context)
{
    (void)context;
    return paused;
}

static void on_granted(void *context)
{
    ((struct customer *)context)->grants++;
}

static void on_waiting(void *context)
{
    ((struct customer *)context)->waits++;
}

static void on_near(void *context)
{
    ((struct customer *)context)->nears++;
}

static void on_ousted(void *context, Rrun__Exit__Outcome outcome, const char *reason)
{
    struct customer *customer = context;
    assert_int_equal(outcome, RRUN__EXIT__OUTCOME__UNAVAILABLE);
    assert_string_equal(reason, "drained");
    customer->oustings++;
    queue_remove(&queue, &customer->ticket);
}

static void run_passes(void)
{
    while (queue.pass.armed) {
        loop_quit();
        loop_run();
    }
}

/* It wants one of the `allowed` devices, or with 0 only a slot. */
static struct ticket *make_ticket(struct customer *customer, struct user *user, device_set allowed)
{
    *customer = (struct customer){ { .claim = { .gpus = allowed != 0, .allowed = allowed },
                                     .turn = { user },
                                     .on_granted = on_granted,
                                     .on_waiting = on_waiting,
                                     .on_near = on_near,
                                     .on_ousted = on_ousted,
                                     .context = customer } };
    return &customer->ticket;
}

static void join(struct ticket *ticket)
{
    queue_add(&queue, ticket);
    queue_set_ready(&queue, ticket);
    run_passes();
}

static void leave(struct customer *customer)
{
    queue_remove(&queue, &customer->ticket);
    run_passes();
}

static int open_queue(void **state)
{
    (void)state;
    static struct device list[] = { { .shares = 2 }, { .shares = 1 } };
    static const struct devices devices = { { list, COUNT_OF(list) } };
    ann = bob = (struct user){ 0 };
    paused = closed = 0;
    barred = NULL;
    queue_init(&queue, &devices, (struct queue_rules){ admits, before_pass });
    queue_configure(&queue, 1, AGEING_MS);
    return 0;
}

static int close_queue(void **state)
{
    (void)state;
    queue_clear(&queue);
    loop_free();
    return 0;
}

static void a_freed_slot_goes_to_the_user_whose_turn_it_is(void **state)
{
    (void)state;
    struct customer first, second, bobs;
    join(make_ticket(&first, &ann, 0));
    join(make_ticket(&second, &ann, 0));
    join(make_ticket(&bobs, &bob, 0));
    assert_true(first.grants == 1 && !first.waits);
    assert_true(second.waits == 1 && bobs.waits == 1);
    assert_true(second.nears == 1 && !bobs.nears);
    assert_ptr_equal(queue_find(&queue, bobs.ticket.turn.number), &bobs.ticket);
    leave(&first);
    assert_true(bobs.grants == 1 && !second.grants);
    assert_null(queue_find(&queue, first.ticket.turn.number));
    leave(&bobs);
    assert_true(second.grants == 1 && second.waits == 1);
    leave(&second);
    assert_int_equal(queue.slots.used + ann.running + bob.running, 0);
}

static void a_ticket_without_its_files_holds_nobody_up_and_keeps_its_place(void **state)
{
    (void)state;
    struct customer fetching, second, third;
    queue_add(&queue, make_ticket(&fetching, &ann, 0));
    join(make_ticket(&second, &ann, 0));
    join(make_ticket(&third, &ann, 0));
    assert_true(second.grants == 1 && !fetching.waits);
    queue_set_ready(&queue, &fetching.ticket);
    leave(&second);
    assert_true(fetching.grants == 1 && !third.grants);
}

static void a_probe_keeps_its_share_for_the_job_that_takes_its_place(void **state)
{
    (void)state;
    struct customer probe, job, rival;
    make_ticket(&probe, &ann, 0)->probe = true;
    join(&probe.ticket);
    make_ticket(&rival, &bob, 0)->turn.priority = 5;
    join(&rival.ticket);
    queue_hand_over(&queue, &probe.ticket, make_ticket(&job, &ann, 0));
    queue_set_ready(&queue, &job.ticket);
    run_passes();
    assert_true(probe.grants == 1 && job.grants == 1 && !rival.grants);
    assert_int_equal(queue.slots.used, 1);
}

static void the_rules_oust_only_the_waiting_tickets_that_they_bar(void **state)
{
    (void)state;
    struct customer running, waiting, bobs;
    join(make_ticket(&running, &ann, 0));
    join(make_ticket(&waiting, &ann, 0));
    join(make_ticket(&bobs, &bob, 0));
    barred = &ann;
    queue_reconsider(&queue);
    run_passes();
    assert_true(waiting.oustings == 1 && !running.oustings && !bobs.oustings);
    assert_int_equal(tickets_count_of_user(&queue.waiting, &ann), 0);
}

static void a_ticket_keeps_off_closed_devices_and_waits_for_paused_ones(void **state)
{
    (void)state;
    struct customer job;
    closed = device_set_of(0);
    paused = device_set_of(1);
    join(make_ticket(&job, &ann, BOTH));
    assert_true(!job.grants && job.waits == 1);
    paused = 0;
    queue_reconsider(&queue);
    run_passes();
    assert_int_equal(job.ticket.claim.held, device_set_of(1));
}

static void only_tickets_that_shared_a_device_had_company(void **state)
{
    (void)state;
    struct customer first, alone, second;
    queue_configure(&queue, 3, AGEING_MS);
    join(make_ticket(&first, &ann, device_set_of(0)));
    join(make_ticket(&alone, &ann, device_set_of(1)));
    assert_false(first.ticket.had_company);
    join(make_ticket(&second, &bob, device_set_of(0)));
    assert_true(first.ticket.had_company && second.ticket.had_company);
    assert_true(alone.grants == 1 && !alone.ticket.had_company);
}

static void join_with_memory(struct customer *customer, uint64_t bytes)
{
    struct ticket *ticket = make_ticket(customer, &ann, device_set_of(0));
    ticket->claim.memory = (struct memory_claim){ bytes, .source = MEMORY_DECLARED };
    join(ticket);
}

/* As if the `running` ticket had started long ago, and the other's time to hold back were over. */
static void run_out_of_patience(struct customer *waiting, struct customer *running)
{
    running->ticket.state_since_ms = 0;
    waiting->ticket.holds_until_ms = 1;
    queue_reconsider(&queue);
    run_passes();
}

static void a_ticket_that_waits_for_memory_gives_way_only_while_that_costs_it_nothing(void **state)
{
    (void)state;
    struct customer server, large, also_large, client, late;
    queue_configure(&queue, 8, AGEING_MS);
    queue.slots.shares[0] = 8;
    queue.slots.memory[0] = 80;
    join_with_memory(&server, 10);
    join_with_memory(&large, 80);
    join_with_memory(&also_large, 80);
    join_with_memory(&client, 10);
    assert_false(client.grants);
    run_out_of_patience(&large, &server);
    assert_true(client.grants == 1 && !large.grants);
    leave(&server);
    join_with_memory(&late, 10);
    assert_true(!late.grants && large.ticket.hold_ms == (uint64_t)2 * AGEING_MS);
    leave(&client);
    assert_true(large.grants == 1 && !also_large.grants && !late.grants);
}

#define QUEUE_TEST(test) cmocka_unit_test_setup_teardown(test, open_queue, close_queue)

int main(void)
{
    const struct CMUnitTest tests[] = {
        QUEUE_TEST(a_freed_slot_goes_to_the_user_whose_turn_it_is),
        QUEUE_TEST(a_ticket_without_its_files_holds_nobody_up_and_keeps_its_place),
        QUEUE_TEST(a_probe_keeps_its_share_for_the_job_that_takes_its_place),
        QUEUE_TEST(the_rules_oust_only_the_waiting_tickets_that_they_bar),
        QUEUE_TEST(a_ticket_keeps_off_closed_devices_and_waits_for_paused_ones),
        QUEUE_TEST(only_tickets_that_shared_a_device_had_company),
        QUEUE_TEST(a_ticket_that_waits_for_memory_gives_way_only_while_that_costs_it_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
