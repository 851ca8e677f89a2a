#include "controller/dispatch/fit.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char *const intel[] = { "gpu", "intel", NULL }, *const nvidia[] = { "gpu", "nvidia",
                                                                                 NULL };
static const char *const nothing[] = { NULL };
static const struct strings any_id;

static struct site itself = { .host = "a", .facts = { nothing, "" }, .shares = 8 };
static struct site devices[] = {
    { .host = "a", .device = "gpu0", .facts = { intel, "1.6" }, .kind = "intel", .shares = 2 },
    { .host = "a", .device = "gpu1", .facts = { intel, "1.6" }, .kind = "intel", .shares = 2 },
    { .host = "a", .device = "gpu2", .facts = { nvidia, "580" }, .kind = "nvidia", .shares = 1 },
};

static struct standing mixed_host(void)
{
    return (struct standing){ .name = "a", .sites = { &itself, devices, COUNT_OF(devices) } };
}

static enum fit_kind kind_of(struct placement placement, struct standing host)
{
    return fit_of(&placement, &any_id, &host).kind;
}

static void only_matching_devices_are_offered(void **state)
{
    (void)state;
    struct standing host = mixed_host();
    struct fit fit = fit_of(&(struct placement){ .gpus = -1, .require = "intel" }, &any_id, &host);
    assert_int_equal(fit.kind, FIT_NOW);
    assert_int_equal(fit.gpus, 1);
    assert_int_equal(fit.devices, 3);
    assert_int_equal(fit.capacity, 4);
    assert_int_equal(
        fit_of(&(struct placement){ .gpus = 1, .unsupported = "driver < 2" }, &any_id, &host)
            .devices,
        4);
    assert_int_equal(
        fit_of(&(struct placement){ .gpus = 1, .avoid = &devices[1] }, &any_id, &host).devices, 5);
    assert_int_equal(fit_of(&(struct placement){ .gpus = 0 }, &any_id, &host).capacity, 8);
}

static void a_host_that_lacks_it_never_fits(void **state)
{
    (void)state;
    assert_int_equal(kind_of((struct placement){ .gpus = 2, .require = "nvidia" }, mixed_host()),
                     FIT_NEVER);
    assert_int_equal(kind_of((struct placement){ .gpus = -1, .host = "b" }, mixed_host()),
                     FIT_NEVER);
    struct standing no_gpu = { .name = "a", .sites.host = &itself };
    assert_int_equal(kind_of((struct placement){ .gpus = -1 }, no_gpu), FIT_NOW);
    assert_int_equal(kind_of((struct placement){ .gpus = 1 }, no_gpu), FIT_NEVER);
    assert_int_equal(kind_of((struct placement){ .gpus = -1, .device = "gpu0" }, no_gpu),
                     FIT_NEVER);
}

/* FIT_NEVER is what lets a test be skipped, so trouble must not look like it. */
static void trouble_is_not_taken_for_a_lack(void **state)
{
    (void)state;
    struct placement two_intel = { .gpus = 2, .require = "intel" };
    struct standing host = mixed_host();
    host.unavailable = 1;
    assert_int_equal(kind_of(two_intel, host), FIT_LATER);
    host.banned = 2;
    assert_int_equal(kind_of(two_intel, host), FIT_BARRED);
    assert_int_equal(kind_of(two_intel, (struct standing){ .name = "never answered" }), FIT_LATER);

    struct site sick = {
        .host = "a", .device = "gpu0", .facts = { nothing, "" }, .fault = "no driver", .shares = 1
    };
    struct standing sick_host = { .name = "a", .sites = { &itself, &sick, 1 } };
    assert_int_equal(kind_of((struct placement){ .gpus = -1, .require = "cuda" }, sick_host),
                     FIT_LATER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_matching_devices_are_offered),
        cmocka_unit_test(a_host_that_lacks_it_never_fits),
        cmocka_unit_test(trouble_is_not_taken_for_a_lack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
