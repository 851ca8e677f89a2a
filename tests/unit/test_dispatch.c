/* The dispatcher on many seeded pools of simulated hosts. This file's runner_link_open() takes the
 * place of the real one, and answers over a real link. */
#include "controller/dispatch/dispatch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <cmocka.h>

enum {
    SEEDS = 200,
    HOSTS = 4,
    DEVICES = 3,
    TASKS = 40,
    FEATURES = 3,
    QUEUE_MAX = 64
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
    struct sent *job = &machine->jobs[machine->job_count++];
    *job = (struct sent){ .id = frame->id, .wish = start->umask, .gpus = start->placement->gpus };
    for (size_t i = 0; i < start->placement->n_devices; i++)
        job->allowed |= 1U << strtoul(text_of(start->placement->devices[i]), NULL, 10) % DEVICES;
    if (machine->refuses)
        end_job(machine, job, RRUN__EXIT__OUTCOME__REFUSED);
    watch_after(&machine->tick, 0);
    return 0;
}

static int on_host_frame(void *context, const struct frame *frame, struct error *err)
{
    const struct runner_link *host = context;
    return host->handlers->on_frame(host->context, frame, err);
}

static void on_closed(void *context, const struct error *err)
{
    (void)context;
    fail_msg("%s", err->text);
}

static void announce(void *context)
{
    const struct runner_link *host = context;
    host->handlers->on_ready(host->context);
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
    static const struct link_handlers near = { on_host_frame, NULL, on_closed },
                                      far = { on_machine_frame, NULL, on_closed };
    struct machine *machine = machine_at(address);
    struct runner_link *host = xalloc(sizeof *host);
    *host = (struct runner_link){ .address = address, .handlers = handlers, .context = context };
    host->hello = describe_machine(machine, &host->arena);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    flows_init(&host->flows,
               link_new(transport_from_fds(ends[0], ends[0]), LINK_CONTROLLER, &near, host));
    machine->link = link_new(transport_from_fds(ends[1], ends[1]), LINK_AGENT, &far, machine);
    watch_init_timer(&machine->tick, on_tick, machine);
    watch_init_timer(&host->deadline, announce, host);
    watch_after(&host->deadline, roll(3));
    return host;
}

void runner_link_close(struct runner_link *host)
{
    link_free(machine_at(host->address)->link);
    watch_clear(&machine_at(host->address)->tick);
    link_free(host->flows.link);
    watch_clear(&host->deadline);
    arena_clear(&host->arena);
    free(host);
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

static void play(unsigned jobs)
{
    static const struct task_handlers handlers = { describe, NULL, on_running, on_fault, on_done };
    struct addresses addresses = { 0 };
    for (unsigned i = 0; i < world.host_count; i++)
        array_push(&addresses.list,
                   (struct address){ .name = xformat("h%u", i), .text = xformat("h%u", i) });
    struct plan_settings settings = {
        .files = { .cwd = "/nonexistent", .cache_dir = "/nonexistent" }, .in_suite = true
    };
    struct error err;
    struct planner *planner = planner_new(&settings, &err);
    assert_non_null(planner);
    struct dispatch *dispatch =
        dispatch_new(&addresses, &(struct pool_settings){ .gpus = -1, .jobs = jobs }, planner,
                     &(struct dispatch_settings){ 0 });
    for (struct wish *wish = world.wishes; wish < world.wishes + TASKS; wish++)
        dispatch_add(
            dispatch,
            &(struct placement){ .gpus = (int)wish->gpus,
                                 .require = wish->gpus ? feature_names[wish->feature] : NULL },
            wish->expected_ms, &handlers, wish);
    dispatch_run(dispatch);
    dispatch_free(dispatch);
    planner_free(planner);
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
        play(jobs);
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
        play(0);
        assert_int_equal(world.most_running, 1);
        assert_true(world.in_order);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_task_ends_once_and_rightly),
                                        cmocka_unit_test(the_longest_goes_first) };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    loop_free();
    return failed;
}
