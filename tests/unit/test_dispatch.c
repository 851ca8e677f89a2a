/* The dispatcher on many seeded pools of simulated hosts. This file's runner_link_open() takes the
 * place of the real one, and answers over a real link. */
#include "base/fd.h"
#include "controller/dispatch/dispatch.h"
#include "controller/dispatch/retry.h"
#include "controller/links/runner_link.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cmocka.h>

enum {
    SEEDS = 200,
    HOSTS = 4,
    DEVICES = 3,
    TASKS = 40,
    FEATURES = 3,
    QUEUE_MAX = 64,
    MANY_TASKS = 100000,
    ENDS_PER_TURN_MAX = 1000
};

static const char *const feature_names[FEATURES] = { "a", "b", "c" };

struct wish {
    unsigned gpus, feature, ends, runs;
    uint64_t expected_ms;
    bool is_running;
    enum outcome_kind kind;
};

/* Each device has one share and one feature. */
struct machine {
    unsigned slots, device_count, features[DEVICES], busy_devices, faults_left;
    bool refuses;
    bool is_full; /* of other users' jobs, for good */
    struct link *link;
    struct watch tick;
    struct sent {
        uint32_t id;
        unsigned wish, gpus, allowed, held;
        bool is_running, was_told;
    } jobs[QUEUE_MAX];
    size_t job_count;
};

static struct world {
    unsigned seed, host_count, running, most_running;
    struct machine machines[HOSTS];
    struct wish wishes[TASKS];
    uint64_t last_expected_ms;
    bool in_order;
    struct planner *planner;
    unsigned probes, turns_taken;
} world;

static unsigned roll(unsigned sides)
{
    return (unsigned)rand_r(&world.seed) % sides;
}

static void end_job(struct machine *machine, struct sent *job, Rrun__Exit__Outcome outcome)
{
    Rrun__Exit exit = RRUN__EXIT__INIT;
    exit.outcome = outcome;
    link_send(machine->link, 0, job->id, &exit);
    world.running -= job->is_running;
    world.wishes[job->wish].is_running &= !job->is_running;
    machine->busy_devices &= ~job->held;
    memmove(job, job + 1, (size_t)(&machine->jobs[--machine->job_count] - job) * sizeof *job);
}

static void try_to_start(struct machine *machine, struct sent *job, unsigned *slots_used)
{
    struct wish *wish = &world.wishes[job->wish];
    unsigned free_devices = job->allowed & ~machine->busy_devices;
    Rrun__Progress progress = RRUN__PROGRESS__INIT;
    job->is_running =
        *slots_used < machine->slots && (unsigned)__builtin_popcount(free_devices) >= job->gpus;
    progress.state =
        job->is_running ? RRUN__PROGRESS__STATE__RUNNING : RRUN__PROGRESS__STATE__WAITING;
    if (job->is_running || !job->was_told)
        link_send(machine->link, 0, job->id, &progress);
    job->was_told = true;
    if (!job->is_running)
        return;
    for (unsigned i = 0; i < job->gpus; i++, free_devices &= free_devices - 1) {
        assert_int_equal(machine->features[__builtin_ctz(free_devices)], wish->feature);
        job->held |= free_devices & -free_devices;
    }
    assert_int_equal(job->gpus, wish->gpus);
    assert_false(wish->is_running);
    wish->is_running = true;
    machine->busy_devices |= job->held;
    ++*slots_used;
    world.running++;
    world.most_running = LARGER(world.most_running, world.running);
    world.in_order &= wish->expected_ms <= world.last_expected_ms;
    world.last_expected_ms = wish->expected_ms;
}

static void on_tick(void *context)
{
    struct machine *machine = context;
    struct sent *ending = &machine->jobs[roll(QUEUE_MAX) % LARGER(machine->job_count, 1)];
    if (machine->job_count && ending->is_running) {
        bool fails = machine->faults_left && roll(8) == 0;
        machine->faults_left -= fails;
        world.wishes[ending->wish].runs += !fails;
        end_job(machine, ending, fails ? RRUN__EXIT__OUTCOME__FAULT : RRUN__EXIT__OUTCOME__ENDED);
    }
    unsigned slots_used = 0;
    for (size_t i = 0; i < machine->job_count; i++)
        slots_used += machine->jobs[i].is_running;
    for (size_t i = 0; i < machine->job_count; i++)
        if (!machine->jobs[i].is_running)
            try_to_start(machine, &machine->jobs[i], &slots_used);
    if (machine->job_count)
        watch_after(&machine->tick, 0);
}

static int on_machine_frame(void *context, const struct frame *frame, struct error *err)
{
    struct machine *machine = context;
    auto_arena struct arena arena = { 0 };
    for (size_t i = 0; frame->type == RRUN__FRAME__CANCEL && i < machine->job_count; i++)
        if (machine->jobs[i].id == frame->id && !machine->jobs[i].is_running)
            end_job(machine, &machine->jobs[i], RRUN__EXIT__OUTCOME__CANCELLED);
    if (frame->type != RRUN__FRAME__START)
        return 0;
    const Rrun__Start *start = frame_unpack(frame, &arena, err);
    world.probes += start->probe != 0;
    world.turns_taken += start->in_place_of != 0;
    if (start->probe) {
        Rrun__Progress progress = RRUN__PROGRESS__INIT;
        progress.state =
            machine->is_full ? RRUN__PROGRESS__STATE__WAITING : RRUN__PROGRESS__STATE__FREE;
        link_send(machine->link, 0, frame->id, &progress);
        return 0;
    }
    assert_false(machine->is_full);
    struct sent *job = &machine->jobs[machine->job_count++];
    *job = (struct sent){ .id = frame->id, .wish = start->umask, .gpus = start->placement->gpus };
    for (size_t i = 0; i < start->placement->n_devices; i++)
        job->allowed |= 1U << strtoul(text_of(start->placement->devices[i]), NULL, 10) % DEVICES;
    if (machine->refuses)
        end_job(machine, job, RRUN__EXIT__OUTCOME__REFUSED);
    watch_after(&machine->tick, 0);
    return 0;
}

static int on_link_frame(void *context, const struct frame *frame, struct error *err)
{
    const struct runner_link *link = context;
    return link->handlers->on_frame(link->context, frame, err);
}

static void on_closed(void *context, const struct error *err)
{
    (void)context;
    fail_msg("%s", err->text);
}

static void announce(void *context)
{
    const struct runner_link *link = context;
    link->handlers->on_ready(link->context);
}

static Rrun__Hello *describe_machine(const struct machine *machine, struct arena *arena)
{
    Rrun__Hello *hello = arena_copy(arena, &(Rrun__Hello)RRUN__HELLO__INIT, sizeof *hello);
    hello->slots = machine->slots;
    hello->devices = arena_new(arena, Rrun__Device *, DEVICES);
    for (unsigned i = 0; i < machine->device_count; i++) {
        Rrun__Device *device = arena_copy(arena, &(Rrun__Device)RRUN__DEVICE__INIT, sizeof *device);
        device->id = bytes_of(arena_format(arena, "%u", i));
        device->features = arena_new(arena, ProtobufCBinaryData, 1);
        device->features[device->n_features++] = bytes_of(feature_names[machine->features[i]]);
        hello->devices[hello->n_devices++] = device;
    }
    return hello;
}

static struct machine *machine_at(const struct address *address)
{
    return &world.machines[address->name[1] - '0'];
}

struct runner_link *runner_link_open(const struct address *address,
                                     const struct runner_link_handlers *handlers, void *context)
{
    static const struct link_handlers near = { on_link_frame, NULL, on_closed },
                                      far = { on_machine_frame, NULL, on_closed };
    struct machine *machine = machine_at(address);
    struct runner_link *link = xalloc(sizeof *link);
    *link = (struct runner_link){ .address = address, .handlers = handlers, .context = context };
    link->hello = describe_machine(machine, &link->arena);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    flows_init(&link->flows,
               link_new(transport_from_fds(ends[0], ends[0]), LINK_CONTROLLER, &near, link));
    machine->link = link_new(transport_from_fds(ends[1], ends[1]), LINK_AGENT, &far, machine);
    watch_init_timer(&machine->tick, on_tick, machine);
    watch_init_timer(&link->deadline, announce, link);
    watch_after(&link->deadline, roll(3));
    return link;
}

void runner_link_close(struct runner_link *link)
{
    link_free(machine_at(link->address)->link);
    watch_clear(&machine_at(link->address)->tick);
    link_free(link->flows.link);
    watch_clear(&link->deadline);
    arena_clear(&link->arena);
    free(link);
}

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    Rrun__Start *start = arena_copy(arena, &(Rrun__Start)RRUN__START__INIT, sizeof *start);
    start->umask = (uint32_t)((struct wish *)context - world.wishes);
    ret->start = start;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    (void)context, (void)site, (void)job, (void)ret;
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    (void)context, (void)outcome;
    return true;
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct wish *wish = context;
    wish->ends++;
    wish->kind = outcome->kind;
}

static struct dispatch *open_pool(unsigned jobs, struct dispatch_policy policy)
{
    struct addresses addresses = { 0 };
    for (unsigned i = 0; i < world.host_count; i++)
        array_push(&addresses.list,
                   (struct address){ .name = xformat("h%u", i), .text = xformat("h%u", i) });
    struct plan_settings settings = {
        .files = { .cwd = "/nonexistent", .cache_dir = "/nonexistent" }, .in_suite = true
    };
    struct error err;
    world.planner = planner_new(&settings, &err);
    assert_non_null(world.planner);
    return dispatch_new(&addresses, &(struct pool_settings){ .gpus = -1, .jobs = jobs },
                        world.planner, &(struct dispatch_settings){ .policy = policy });
}

static void run_pool(struct dispatch *dispatch)
{
    dispatch_run(dispatch);
    dispatch_free(dispatch);
    planner_free(world.planner);
}

static void play(unsigned jobs, struct dispatch_policy policy)
{
    static const struct task_handlers handlers = { describe, NULL, on_running, on_fault, on_done };
    struct dispatch *dispatch = open_pool(jobs, policy);
    for (struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++)
        dispatch_add(
            dispatch,
            &(struct placement){ .gpus = (int)wish->gpus,
                                 .require = wish->gpus ? feature_names[wish->feature] : NULL },
            wish->expected_ms, &handlers, wish);
    run_pool(dispatch);
}

static void make_world(unsigned seed)
{
    world = (struct world){ .seed = seed, .last_expected_ms = UINT64_MAX, .in_order = true };
    world.host_count = 1 + roll(HOSTS);
    for (struct machine *machine = world.machines; machine < world.machines + HOSTS; machine++) {
        machine->slots = 1 + roll(3);
        machine->device_count = roll(DEVICES + 1);
        machine->faults_left = roll(2);
        machine->refuses = roll(6) == 0;
        for (unsigned i = 0; i < DEVICES; i++)
            machine->features[i] = roll(FEATURES);
    }
    for (struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++) {
        wish->gpus = roll(3);
        wish->feature = roll(FEATURES);
        wish->expected_ms = roll(20);
    }
}

static enum outcome_kind right_outcome(const struct wish *wish)
{
    enum outcome_kind kind = OUTCOME_NO_MATCH;
    for (const struct machine *machine = world.machines;
         machine < world.machines + world.host_count; machine++) {
        unsigned matching = 0;
        for (unsigned i = 0; i < machine->device_count; i++)
            matching += machine->features[i] == wish->feature;
        if (matching >= wish->gpus && kind != OUTCOME_RAN)
            kind = machine->refuses ? OUTCOME_LOST : OUTCOME_RAN;
    }
    return kind;
}

static void each_task_ends_once_and_rightly(void **state)
{
    (void)state;
    unsigned seen = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        make_world(seed);
        unsigned jobs = roll(2) ? 0 : 1 + roll(4);
        play(jobs, (struct dispatch_policy){ .probes = !jobs && roll(2) });
        assert_true(!jobs || world.most_running <= jobs);
        for (const struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++) {
            if (wish->ends != 1 || wish->kind != right_outcome(wish) ||
                wish->runs != (wish->kind == OUTCOME_RAN))
                fail_msg("seed %u, task %td: %u ends, %u runs, outcome %d", seed,
                         wish - world.wishes, wish->ends, wish->runs, wish->kind);
            seen |= 1U << wish->kind;
        }
    }
    assert_int_equal(seen, 1 << OUTCOME_RAN | 1 << OUTCOME_NO_MATCH | 1 << OUTCOME_LOST);
}

static void the_longest_goes_first(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= SEEDS / 4; seed++) {
        make_world(seed);
        world.host_count = 1;
        world.machines[0] = (struct machine){ .slots = 1 };
        play(0, (struct dispatch_policy){ 0 });
        assert_int_equal(world.most_running, 1);
        assert_true(world.in_order);
    }
}

static void a_probing_task_goes_only_where_a_share_is_free(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= SEEDS / 10; seed++) {
        make_world(seed);
        world.host_count = HOSTS;
        for (unsigned i = 0; i < HOSTS; i++)
            world.machines[i] = (struct machine){ .slots = 1, .is_full = i != seed % HOSTS };
        for (struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++)
            wish->gpus = 0;
        play(0, (struct dispatch_policy){ .probes = true, .starts_at_once = true });
        assert_int_equal(world.turns_taken, TASKS);
        for (const struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++)
            assert_int_equal(wish->runs, 1);
    }
}

static void one_runner_is_sent_no_probe(void **state)
{
    (void)state;
    make_world(1);
    world.host_count = 1;
    world.machines[0] = (struct machine){ .slots = 1 };
    play(0, dispatch_for_program);
    assert_int_equal(world.most_running, 1);
    assert_int_equal(world.probes, 0);
}

/* Watches a descriptor that is always ready, and so is called each time the loop polls. */
struct crowd {
    struct dispatch *dispatch;
    enum outcome_kind kind;
    unsigned ends, ends_since_poll, polls_to_hold;
    struct watch polled;
};

static void on_polled(void *context)
{
    struct crowd *crowd = context;
    crowd->ends_since_poll = 0;
    if (crowd->polls_to_hold && --crowd->polls_to_hold == 0)
        dispatch_hold(crowd->dispatch, false);
}

static void on_one_of_many_done(void *context, const struct outcome *outcome)
{
    struct crowd *crowd = context;
    assert_int_equal(outcome->kind, crowd->kind);
    assert_int_equal(crowd->polls_to_hold, 0);
    assert_in_range(++crowd->ends_since_poll, 1, ENDS_PER_TURN_MAX);
    if (++crowd->ends % (MANY_TASKS / 4) == 0) {
        crowd->polls_to_hold = 3;
        dispatch_hold(crowd->dispatch, true);
    }
}

static void many_tasks_end_in_turns_and_not_while_held(void **state)
{
    (void)state;
    static const struct task_handlers handlers = { .on_done = on_one_of_many_done };
    enum {
        ALL_CANCELLED,
        EACH_CANCELLED,
        UNMATCHED
    };
    for (int way = ALL_CANCELLED; way <= UNMATCHED; way++) {
        make_world(1);
        struct crowd crowd = { .dispatch = open_pool(0, (struct dispatch_policy){ 0 }),
                               .kind = way == UNMATCHED ? OUTCOME_NO_MATCH : OUTCOME_CANCELLED };
        auto_close int ready_fd = eventfd(1, EFD_CLOEXEC);
        watch_init_read(&crowd.polled, ready_fd, on_polled, &crowd);
        watch_start(&crowd.polled);
        for (unsigned i = 0; i < MANY_TASKS; i++) {
            struct task *task = dispatch_add(
                crowd.dispatch, &(struct placement){ .gpus = DEVICES + 1 }, 0, &handlers, &crowd);
            if (way == EACH_CANCELLED)
                task_cancel(task);
        }
        if (way == ALL_CANCELLED)
            dispatch_cancel_all(crowd.dispatch);
        run_pool(crowd.dispatch);
        watch_clear(&crowd.polled);
        assert_int_equal(crowd.ends, MANY_TASKS);
        assert_int_equal(crowd.polls_to_hold, 0);
    }
}

static void only_a_trusted_exit_of_a_running_job_is_a_verdict(void **state)
{
    (void)state;
    const ProtobufCEnumDescriptor *outcomes = &rrun__exit__outcome__descriptor;
    for (unsigned i = 0; i < outcomes->n_values; i++) {
        Rrun__Exit exit = RRUN__EXIT__INIT;
        exit.outcome = (Rrun__Exit__Outcome)outcomes->values[i].value;
        bool ended = exit.outcome == RRUN__EXIT__OUTCOME__ENDED ||
                     exit.outcome == RRUN__EXIT__OUTCOME__TIMEOUT ||
                     exit.outcome == RRUN__EXIT__OUTCOME__OUT_OF_MEMORY;
        for (enum job_state reached = JOB_SENT; reached <= JOB_RUNNING; reached++) {
            struct job_report report = { .outcome.exit = &exit, .state = reached };
            assert_int_equal(retry_classify(&report, false, report.fit) == END_RAN,
                             ended && reached == JOB_RUNNING);
            report.is_void = true;
            assert_int_equal(retry_classify(&report, false, report.fit), END_VOID);
        }
    }
}

static unsigned faults_until_given_up(struct job_report report, bool fails_anyway,
                                      unsigned faults_max)
{
    struct setbacks setbacks = { 0 };
    for (unsigned count = 1; count < 100; count++)
        if (retry_count_fault(&setbacks, &report, fails_anyway, faults_max) != LIMIT_NONE)
            return count;
    return 0;
}

static void a_task_is_given_up_after_its_share_of_faults(void **state)
{
    (void)state;
    struct job_report failed = { .state = JOB_RUNNING };
    assert_int_equal(faults_until_given_up(failed, false, 0), 5);
    assert_int_equal(faults_until_given_up(failed, true, 0), 0);
    assert_int_equal(faults_until_given_up(failed, true, dispatch_for_program.faults_max), 3);
    struct job_report lost = { .state = JOB_RUNNING, .link_was_lost = true };
    assert_int_equal(faults_until_given_up(lost, false, 0), 2);
    lost.state = JOB_WAITING;
    assert_int_equal(faults_until_given_up(lost, false, 0), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_ends_once_and_rightly),
        cmocka_unit_test(the_longest_goes_first),
        cmocka_unit_test(a_probing_task_goes_only_where_a_share_is_free),
        cmocka_unit_test(one_runner_is_sent_no_probe),
        cmocka_unit_test(many_tasks_end_in_turns_and_not_while_held),
        cmocka_unit_test(only_a_trusted_exit_of_a_running_job_is_a_verdict),
        cmocka_unit_test(a_task_is_given_up_after_its_share_of_faults),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    loop_free();
    return failed;
}
