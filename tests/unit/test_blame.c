/* Blame, played against seeded worlds of tests and devices whose true nature is known. */
#include "controller/model/test.h"
#include "controller/suite/blame/blame.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    SEEDS = 3000,
    DEVICES_MAX = 4,
    TESTS_MAX = 40,
    JOBS_MAX = 200,
    ATTEMPTS_MAX = 64,
    TICKS_MAX = 100000
};

enum nature {
    GOOD,
    BROKEN,
    HANGS, /* and spoils the device for as long as it runs */
    RANDOM,
};

struct played_test {
    struct past past; /* first, so that an action leads back here */
    struct test test;
    enum nature nature;
    bool expected_to_fail, expected_flaky;
    enum {
        IS_WAITING,
        IS_HELD,
        IS_SETTLED
    } state;
    enum status result, attempts[ATTEMPTS_MAX + 1];
    bool excused[ATTEMPTS_MAX + 1], has_passed;
    size_t attempt_count;
};

struct played_device {
    struct site site;
    bool is_sick, is_banned;
    unsigned passes, failures, failed_witnesses;
};

struct played_job {
    struct played_test *test;
    struct played_device *examines, *device; /* the second once it runs */
    bool alone, had_company;
    uint64_t from_ms;
};

struct world {
    unsigned seed, random, retries;
    bool is_unruly; /* runners disturb and lose jobs, and batches hand tests back */
    uint64_t now_ms, trace;
    struct blame *blame;
    struct played_device devices[DEVICES_MAX];
    struct played_test tests[TESTS_MAX];
    struct played_job jobs[JOBS_MAX]; /* free if it has no test */
    size_t device_count, test_count, job_count;
};

#define check(world, holds)                                                                        \
    do {                                                                                           \
        if (!(holds))                                                                              \
            fail_msg("seed %u: %s", (world)->seed, #holds);                                        \
    } while (0)
#define each_test(test, world)                                                                     \
    for (struct played_test *test = (world)->tests; test < (world)->tests + (world)->test_count;   \
         test++)
#define each_job(job, world)                                                                       \
    for (struct played_job *job = (world)->jobs; job < (world)->jobs + JOBS_MAX; job++)

static unsigned roll(struct world *world, size_t sides)
{
    return (unsigned)rand_r(&world->random) % (unsigned)sides;
}

static struct world *world_new(unsigned seed, size_t least_devices, size_t most_devices)
{
    static const char *const ids[DEVICES_MAX] = { "gpu0", "gpu1", "gpu2", "gpu3" };
    struct world *world = xalloc(sizeof *world);
    world->seed = world->random = seed;
    world->retries = roll(world, 3);
    world->device_count = least_devices + roll(world, most_devices - least_devices + 1);
    world->test_count = 1 + roll(world, TESTS_MAX);
    for (size_t i = 0; i < world->device_count; i++)
        world->devices[i].site =
            (struct site){ "host", .device = ids[i], .kind = "kind", .shares = 1 + roll(world, 4) };
    each_test(test, world) test->past = (struct past){ { &test->test }, .can_testify = true };
    return world;
}

static void queue_job(struct world *world, struct played_job wanted)
{
    check(world, ++world->job_count <= JOBS_MAX);
    struct played_job *job = world->jobs;
    while (job->test)
        job++;
    *job = wanted;
}

static void act_on_test(struct world *world, const struct blame_action *action)
{
    struct played_test *test = (struct played_test *)action->past;
    check(world, test->state == IS_HELD);
    if (action->excuse)
        test->excused[action->excused.number] = true;
    if (action->kind == BLAME_SETTLE) {
        test->state = IS_SETTLED;
        test->result = action->status;
    } else if (action->kind != BLAME_HOLD) {
        test->state = IS_WAITING;
        queue_job(world, (struct played_job){ test, .alone = action->kind == BLAME_RUN_ALONE });
    }
}

static void act_on_device(struct world *world, const struct blame_action *action)
{
    struct played_device *device = (struct played_device *)action->site;
    struct played_test *witness = NULL;
    each_test(test, world) witness = &test->test == action->witness.test ? test : witness;
    if (action->kind == BLAME_EXAMINE) {
        check(world, witness);
        queue_job(world, (struct played_job){ witness, device });
    } else if (action->kind == BLAME_BAN) {
        check(world, witness && witness->has_passed);
        check(world, device->failed_witnesses > 0 && device->failures >= 3);
        device->is_banned = true;
    }
}

static void tell(struct world *world, struct blame_event event)
{
    struct blame_actions actions = { 0 };
    blame_step(world->blame, &event, &actions);
    bool is_answered = !event.past;
    array_each(action, &actions) {
        world->trace = world->trace * 31 + (uint64_t)action->kind * 16 + action->status;
        is_answered |= action->past == event.past;
        (action->past ? act_on_test : act_on_device)(world, action);
    }
    check(world, is_answered);
    free(actions.items);
}

static void give_no_run(struct world *world, struct played_job *job)
{
    struct played_job ended = *job;
    *job = (struct played_job){ 0 };
    world->job_count--;
    if (ended.examines) {
        tell(world, (struct blame_event){ BLAME_TESTIFIED, .attempt.status = STATUS_LOST,
                                          .site = &ended.examines->site });
        return;
    }
    ended.test->state = IS_HELD;
    tell(world, (struct blame_event){ BLAME_NO_RUN, &ended.test->past, { STATUS_LOST } });
}

static void try_to_start(struct world *world, struct played_job *job)
{
    struct played_device *device =
        job->examines ? job->examines : &world->devices[roll(world, world->device_count)];
    bool any_is_left = false;
    for (size_t i = 0; i < world->device_count; i++)
        any_is_left |= !world->devices[i].is_banned;
    check(world, any_is_left || world->is_unruly);
    if (!any_is_left || (job->examines && device->is_banned) ||
        (world->is_unruly && !roll(world, 200))) {
        give_no_run(world, job);
        return;
    }
    unsigned taken = 0;
    each_job(other, world) taken += other->device != device ? 0
                                    : other->alone          ? device->site.shares
                                                            : 1;
    if (device->is_banned || taken >= (job->alone ? 1 : device->site.shares))
        return;
    job->device = device;
    job->from_ms = world->now_ms;
    each_job(other, world) other->had_company |= taken && other->device == device;
    tell(world, (struct blame_event){ BLAME_JOB_BEGAN, .site = &device->site, .job = job });
}

static enum status find_status(struct world *world, const struct played_job *job)
{
    static const enum status any[] = { STATUS_PASS,  STATUS_PASS,    STATUS_FAIL,
                                       STATUS_CRASH, STATUS_TIMEOUT, STATUS_SKIP };
    if (job->test->nature == HANGS)
        return STATUS_TIMEOUT;
    each_job(other, world) if (other->device == job->device &&
                               other->test->nature == HANGS) return roll(world, 2)
        ? STATUS_FAIL
        : STATUS_TIMEOUT;
    if (job->device->is_sick || job->test->nature == BROKEN)
        return STATUS_FAIL;
    return job->test->nature == RANDOM ? any[roll(world, COUNT_OF(any))] : STATUS_PASS;
}

static void end_job(struct world *world, struct played_job *job)
{
    struct played_test *test = job->test;
    struct played_device *device = job->device;
    struct attempt_facts facts = {
        .status = find_status(world, job),
        .time = { &device->site, job->from_ms, world->now_ms },
        .had_company = job->had_company,
        .disturbed = world->is_unruly && job->had_company && !roll(world, 10),
        .expected_to_fail = test->expected_to_fail,
        .expected_flaky = test->expected_flaky,
        .can_move = world->device_count > 1,
    };
    bool passed = facts.status == STATUS_PASS, is_witness = job->examines;
    *job = (struct played_job){ 0 };
    world->job_count--;
    tell(world, (struct blame_event){ BLAME_JOB_ENDED, .job = job,
                                      .hung = facts.status == STATUS_TIMEOUT });
    if (is_witness) {
        device->failed_witnesses += !passed;
        tell(world,
             (struct blame_event){ BLAME_TESTIFIED, .attempt = facts, .site = &device->site });
        return;
    }
    bool leaves_batch = world->is_unruly && !test->attempt_count && !passed && !roll(world, 8);
    if (leaves_batch)
        facts.status = roll(world, 2) ? STATUS_LOST : STATUS_TIMEOUT;
    device->passes += passed;
    device->failures += !passed;
    facts.number = ++test->attempt_count;
    check(world, facts.number <= ATTEMPTS_MAX);
    test->attempts[facts.number] = facts.status;
    test->has_passed |= passed;
    test->state = IS_HELD;
    tell(world, (struct blame_event){ leaves_batch ? BLAME_LEFT_BATCH : BLAME_JUDGED, &test->past,
                                      facts, device->site.device });
}

static size_t count_failures(const struct played_test *test)
{
    size_t count = 0;
    for (size_t i = 1; i <= test->attempt_count; i++)
        count += status_is_failure(test->attempts[i]) && !test->excused[i];
    return count;
}

/* What must hold of a result in any world. */
static void check_result(struct world *world, const struct played_test *test)
{
    size_t deciding = test->past.last.number, failures = count_failures(test);
    enum status result = test->result, last = test->attempts[deciding];
    check(world, test->state == IS_SETTLED);
    if (result == STATUS_PASS || result == STATUS_FLAKY || result == STATUS_XPASS)
        check(world, deciding && deciding == test->attempt_count && last == STATUS_PASS);
    else if (result == STATUS_XFAIL)
        check(world, test->expected_to_fail && status_is_failure(last));
    else if (status_is_failure(result))
        check(world, last == result && !test->excused[deciding]);
    if (result == STATUS_PASS || result == STATUS_SKIP || result == STATUS_LOST)
        check(world, failures == 0);
    check(world, result != STATUS_FLAKY || failures > 0);
    check(world, result != STATUS_PASS || !test->expected_to_fail);
    /* A timeout in a batch, and one in company, each earn a run beside the retries. */
    size_t retries = LARGER(world->retries, test->expected_flaky ? 2U : 0U);
    check(world, failures <= retries + (world->is_unruly ? 3 : test->past.suspect ? 2 : 1));
}

/* Starts and ends jobs in a random order, until every test has its result. */
static void play(struct world *world)
{
    world->blame = blame_new(world->retries);
    each_test(test, world)
    {
        tell(world, (struct blame_event){ BLAME_QUEUED, .witness = test->past.subject });
        queue_job(world, (struct played_job){ test });
    }
    while (world->job_count || blame_holds_any(world->blame)) {
        check(world, ++world->now_ms < TICKS_MAX);
        if (!world->job_count) {
            tell(world, (struct blame_event){ BLAME_IDLE });
            continue;
        }
        struct played_job *job = world->jobs;
        for (unsigned skipped = roll(world, world->job_count); !job->test || skipped--;)
            job++;
        (job->device ? end_job : try_to_start)(world, job);
    }
    blame_free(world->blame);
    each_test(test, world) check_result(world, test);
}

static struct world *unruly_world(unsigned seed)
{
    struct world *world = world_new(seed, 1, DEVICES_MAX);
    world->is_unruly = true;
    for (size_t i = 0; i < world->device_count; i++)
        world->devices[i].is_sick = !roll(world, 4);
    each_test(test, world)
    {
        test->nature = roll(world, 2) ? GOOD : (enum nature)roll(world, RANDOM + 1);
        test->expected_to_fail = !roll(world, 10);
        test->expected_flaky = !roll(world, 10);
    }
    return world;
}

static void every_test_gets_one_result_that_its_attempts_bear_out(void **state)
{
    (void)state;
    size_t seen[STATUS_COUNT] = { 0 };
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        auto_free struct world *world = unruly_world(seed);
        play(world);
        each_test(test, world) seen[test->result]++;
    }
    for (enum status status = 0; status < STATUS_COUNT; status++)
        assert_true(seen[status] || status == STATUS_OOM || status == STATUS_NOT_RUN);
}

static void the_same_events_give_the_same_actions(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS / 10; seed++) {
        auto_free struct world *first = unruly_world(seed), *second = unruly_world(seed);
        play(first);
        play(second);
        check(first, first->trace == second->trace);
    }
}

static void broken_tests_use_up_their_retries_and_get_no_device_banned(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        auto_free struct world *world = world_new(seed, 1, DEVICES_MAX);
        unsigned tenths_broken = roll(world, 11);
        each_test(test, world) test->nature = roll(world, 10) < tenths_broken ? BROKEN : GOOD;
        play(world);
        for (size_t i = 0; i < world->device_count; i++)
            check(world, !world->devices[i].is_banned);
        each_test(test, world)
        {
            check(world, test->result == (test->nature == GOOD ? STATUS_PASS : STATUS_FAIL));
            check(world, test->attempt_count == (test->nature == GOOD ? 1 : world->retries + 1));
        }
    }
}

static void a_sick_device_with_a_working_peer_fails_no_test(void **state)
{
    (void)state;
    size_t bans = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        auto_free struct world *world = world_new(seed, 2, DEVICES_MAX);
        struct played_device *sick = &world->devices[0];
        sick->is_sick = true;
        world->retries = 0;
        play(world);
        /* Fewer failures, or no pass anywhere, cannot show that it is the device. */
        if (sick->failures < 3 || sick->failures == world->test_count)
            continue;
        check(world, sick->is_banned);
        each_test(test, world) check(world, test->result == STATUS_PASS);
        bans++;
    }
    assert_true(bans > SEEDS / 2);
}

static void only_the_test_that_hangs_a_shared_device_fails(void **state)
{
    (void)state;
    size_t victims = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        auto_free struct world *world = world_new(seed, 1, 1);
        each_test(test, world) test->nature = roll(world, 8) ? GOOD : HANGS;
        play(world);
        each_test(test, world)
        {
            check(world, test->result == (test->nature == GOOD ? STATUS_PASS : STATUS_TIMEOUT));
            victims += test->nature == GOOD && test->attempt_count > 1;
        }
    }
    assert_true(victims > SEEDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_test_gets_one_result_that_its_attempts_bear_out),
        cmocka_unit_test(the_same_events_give_the_same_actions),
        cmocka_unit_test(broken_tests_use_up_their_retries_and_get_no_device_banned),
        cmocka_unit_test(a_sick_device_with_a_working_peer_fails_no_test),
        cmocka_unit_test(only_the_test_that_hangs_a_shared_device_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
