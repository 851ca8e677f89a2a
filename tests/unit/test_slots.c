#include "agent/queue/slots.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define ANY ((device_set)0xf)

static bool grant(struct slots *slots, struct claim *claim)
{
    return slots_try_grant(slots, claim, &(struct slots_pass){ 0 });
}

static void tests_spread_over_the_devices(void **state)
{
    (void)state;
    struct slots slots = { .total = 8, .device_count = 2, .shares = { 2, 1 } };
    static const device_set expected[] = { 1, 2, 1 };
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        struct claim claim = { .gpus = 1, .allowed = 3 };
        assert_true(grant(&slots, &claim));
        assert_int_equal(claim.held, expected[i]);
    }
    assert_false(grant(&slots, &(struct claim){ .gpus = 1, .allowed = 3 }));
    assert_true(grant(&slots, &(struct claim){ .gpus = 0 }));
}

static void a_waiting_claim_keeps_later_ones_off_only_what_it_needs(void **state)
{
    (void)state;
    struct slots slots = { .total = 8, .device_count = 3, .shares = { 1, 1, 1 } };
    assert_true(grant(&slots, &(struct claim){ .gpus = 1, .allowed = 1 }));
    struct slots_pass pass = { 0 };
    assert_false(slots_try_grant(&slots, &(struct claim){ .gpus = 2, .allowed = 3 }, &pass));
    assert_false(slots_try_grant(&slots, &(struct claim){ .gpus = 1, .allowed = 2 }, &pass));
    assert_true(slots_try_grant(&slots, &(struct claim){ .gpus = 1, .allowed = 7 }, &pass));
}

static void an_exclusive_claim_stays_alone_when_the_numbers_grow(void **state)
{
    (void)state;
    struct slots slots = { .total = 2, .device_count = 1, .shares = { 1 } };
    struct claim device = { .gpus = 1, .exclusive = true, .allowed = 1 },
                 host = { .exclusive = true };
    assert_true(grant(&slots, &device));
    slots.shares[0] = 4;
    assert_false(grant(&slots, &(struct claim){ .gpus = 1, .allowed = 1 }));
    slots_release(&slots, &device);
    assert_true(grant(&slots, &host));
    slots.total = 4;
    assert_false(grant(&slots, &(struct claim){ 0 }));
    slots_release(&slots, &host);
    assert_int_equal(slots.used + slots.shares_used[0], 0);
}

static void a_partner_joins_only_what_its_pipeline_holds(void **state)
{
    (void)state;
    struct slots slots = { .total = 2, .device_count = 2, .shares = { 1, 1 } };
    struct claim first = { .gpus = 1, .exclusive = true, .allowed = 1 },
                 stranger = { .gpus = 1, .allowed = 2 },
                 second = { .gpus = 1, .exclusive = true, .allowed = 3 };
    const struct claim *partners[] = { &first };
    assert_true(grant(&slots, &first) && grant(&slots, &stranger));
    assert_false(
        slots_try_join(&slots, &(struct claim){ .gpus = 1, .allowed = 2 }, partners, 1, 0));
    assert_false(slots_try_join(&slots, &(struct claim){ .exclusive = true }, partners, 1, 0));
    assert_true(slots_try_join(&slots, &second, partners, 1, 0));
    assert_int_equal(second.held, 1);

    slots_release(&slots, &first);
    slots_release(&slots, &stranger);
    slots.shares[0] = 4;
    assert_false(grant(&slots, &(struct claim){ .gpus = 1, .allowed = 1 }));
    slots_release(&slots, &second);
    assert_int_equal(slots.used + slots.shares_used[0] + slots.devices_taken, 0);
}

enum {
    CLAIMS = 24,
    DEVICES = 4
};

struct simulation {
    unsigned seed;
    struct slots slots;
    struct claim claims[CLAIMS];
    enum {
        WAITS,
        RUNS,
        DONE
    } states[CLAIMS];
};

static unsigned roll(struct simulation *simulation, unsigned sides)
{
    return (unsigned)rand_r(&simulation->seed) % sides;
}

static void check_running(const struct simulation *simulation)
{
    unsigned jobs = 0, holders[DEVICES] = { 0 };
    for (size_t i = 0; i < CLAIMS; i++) {
        jobs += simulation->states[i] == RUNS;
        for (size_t device = 0; device < DEVICES && simulation->states[i] == RUNS; device++)
            holders[device] += device_set_has(simulation->claims[i].held, device);
    }
    for (size_t device = 0; device < DEVICES; device++)
        if (simulation->slots.memory[device])
            assert_in_range(simulation->slots.memory_used[device], holders[device],
                            simulation->slots.memory[device]);
    assert_in_range(jobs, 1, simulation->slots.total);
    for (size_t i = 0; i < CLAIMS; i++) {
        const struct claim *claim = &simulation->claims[i];
        if (simulation->states[i] != RUNS)
            continue;
        assert_int_equal(__builtin_popcountll(claim->held), claim->gpus);
        assert_int_equal(claim->held & ~(claim->allowed & ~claim->closed), 0);
        assert_true(!claim->exclusive || claim->gpus || jobs == 1);
        for (size_t device = 0; device < DEVICES; device++)
            if (device_set_has(claim->held, device))
                assert_in_range(holders[device], 1,
                                claim->exclusive ? 1 : simulation->slots.shares[device]);
    }
}

/* check_running() also fails if nothing runs, which would be a deadlock. */
static void random_claims_keep_the_limits_and_all_finish(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 2000; seed++) {
        struct simulation simulation = { seed, .slots.device_count = DEVICES };
        simulation.slots.total = 1 + roll(&simulation, 8);
        for (size_t i = 0; i < DEVICES; i++)
            simulation.slots.shares[i] = 1 + roll(&simulation, 3);
        for (size_t i = 0; i < DEVICES; i++)
            simulation.slots.memory[i] = 40ULL * roll(&simulation, 3);
        for (size_t i = 0; i < CLAIMS; i++) {
            struct claim *claim = &simulation.claims[i];
            claim->memory = (struct memory_claim){ roll(&simulation, 50), 0, MEMORY_DECLARED };
            claim->exclusive = roll(&simulation, 5) == 0;
            claim->allowed = roll(&simulation, 2) ? ANY : roll(&simulation, 16);
            claim->closed = roll(&simulation, 4) ? 0 : roll(&simulation, 16);
            unsigned most = (unsigned)__builtin_popcountll(claim->allowed & ~claim->closed);
            claim->gpus = roll(&simulation, most + 1);
        }
        for (size_t done = 0; done < CLAIMS; done++) {
            struct slots_pass pass = { 0 };
            for (size_t i = 0; i < CLAIMS; i++)
                if (simulation.states[i] == WAITS &&
                    slots_try_grant(&simulation.slots, &simulation.claims[i], &pass))
                    simulation.states[i] = RUNS;
            check_running(&simulation);
            size_t ending = roll(&simulation, CLAIMS);
            while (simulation.states[ending] != RUNS)
                ending = (ending + 1) % CLAIMS;
            slots_release(&simulation.slots, &simulation.claims[ending]);
            simulation.states[ending] = DONE;
        }
        assert_int_equal(simulation.slots.used, 0);
        assert_memory_equal(simulation.slots.shares_used, (unsigned[DEVICES]){ 0 },
                            sizeof(unsigned[DEVICES]));
    }
}

static struct claim needing(uint64_t bytes)
{
    return (struct claim){ .gpus = 1, .allowed = 1, .memory = { bytes, 0, MEMORY_DECLARED } };
}

/* Small claims come without end, and the one that has run longest ends first. */
static void a_large_claim_waits_only_for_those_that_ran_before_it(void **state)
{
    (void)state;
    for (uint64_t wanted = 30; wanted <= 90; wanted += 10) {
        struct slots slots = { .total = 16, .device_count = 1, .shares = { 16 }, .memory = { 80 } };
        struct claim small[64], large = needing(wanted);
        size_t first = 0, next = 0;
        while (small[next] = needing(10), grant(&slots, &small[next]))
            next++;
        assert_int_equal(next, 8);
        for (struct slots_pass pass = { 0 }; !slots_try_grant(&slots, &large, &pass);
             pass = (struct slots_pass){ 0 }) {
            while (small[next] = needing(10), slots_try_grant(&slots, &small[next], &pass))
                next++;
            assert_in_range(first, 0, 7);
            slots_release(&slots, &small[first++]);
        }
        assert_int_equal(next > 8, wanted < 80);
        assert_in_range(slots.memory_used[0], SMALLER(wanted, 80), 80);
    }
}

static void what_is_measured_counts_beside_what_is_claimed(void **state)
{
    (void)state;
    struct slots slots = { .total = 8, .device_count = 1, .shares = { 8 }, .memory = { 80 } };
    struct claim first = needing(10), second = needing(40);
    slots.memory_outside[0] = 75;
    assert_true(grant(&slots, &first));
    assert_false(grant(&slots, &second));
    slots.memory_outside[0] = 0;
    slots_note_usage(&slots, &first, 0, 50);
    slots_note_usage(&slots, &first, 0, 5);
    assert_false(grant(&slots, &second));
    slots_release(&slots, &first);
    assert_int_equal(slots.memory_used[0], 0);
}

static void parts_add_up_and_sizes_take_all_where_the_memory_is_unknown(void **state)
{
    (void)state;
    struct slots slots = { .total = 8, .device_count = 1, .shares = { 8 } };
    struct claim thirds[4], sized = needing(2);
    for (size_t i = 0; i < COUNT_OF(thirds); i++) {
        thirds[i] = (struct claim){ .gpus = 1, .allowed = 1, .memory.millionths = 333333 };
        assert_int_equal(grant(&slots, &thirds[i]), i < 3);
    }
    slots_release(&slots, &thirds[0]);
    slots_release(&slots, &thirds[1]);
    assert_false(grant(&slots, &sized));
    slots.ignores_memory = 1;
    assert_true(grant(&slots, &sized));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tests_spread_over_the_devices),
        cmocka_unit_test(a_waiting_claim_keeps_later_ones_off_only_what_it_needs),
        cmocka_unit_test(an_exclusive_claim_stays_alone_when_the_numbers_grow),
        cmocka_unit_test(a_partner_joins_only_what_its_pipeline_holds),
        cmocka_unit_test(a_large_claim_waits_only_for_those_that_ran_before_it),
        cmocka_unit_test(what_is_measured_counts_beside_what_is_claimed),
        cmocka_unit_test(parts_add_up_and_sizes_take_all_where_the_memory_is_unknown),
        cmocka_unit_test(random_claims_keep_the_limits_and_all_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
