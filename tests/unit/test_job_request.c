/* How the agent judges a Start, and what it makes of a sandbox's result. */
#include "agent/jobs/outcome.h"
#include "agent/jobs/request.h"
#include "proto/ending.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>

#include <cmocka.h>

static struct agent_config config;
static struct isolation isolation;
static struct request request;
static Rrun__Start start;

static int make_request(void **state)
{
    (void)state;
    static char first[] = "gpu0", second[] = "gpu1";
    static struct device list[] = { { .id = first }, { .id = second } };
    static const struct devices devices = { { list, COUNT_OF(list) } };
    static ProtobufCBinaryData program;
    rrun__start__init(&start);
    start.program = program = bytes_of("/work/test");
    start.arguments = &program;
    start.n_arguments = 1;
    start.cwd = bytes_of("/work");
    request = (struct request){ &start, &isolation, &devices };
    return 0;
}

static int clear_request(void **state)
{
    (void)state;
    request_clear(&request);
    agent_config_clear(&config);
    return 0;
}

static void expect_admission(void)
{
    struct error err;
    if (request_admit(&request, &config, &(Rrun__Exit__Outcome){ 0 }, &err) < 0)
        fail_msg("refused: %s", err.text);
}

static void expect_refusal(Rrun__Exit__Outcome expected, const char *words)
{
    Rrun__Exit__Outcome outcome;
    struct error err;
    assert_int_equal(request_admit(&request, &config, &outcome, &err), -1);
    assert_int_equal(outcome, expected);
    if (!strstr(err.text, words))
        fail_msg("refused for another reason: %s", err.text);
}

static void a_daemon_loosens_only_what_its_config_allows(void **state)
{
    (void)state;
    config.is_daemon = true;
    start.net = true;
    expect_refusal(RRUN__EXIT__OUTCOME__REFUSED, "does not allow --net");
    strings_add(&config.allow, "net");
    expect_admission();
    start.isolation = RRUN__ISOLATION__OFF;
    expect_refusal(RRUN__EXIT__OUTCOME__REFUSED, "does not allow --sandbox off");
}

static void the_runners_limit_is_the_default_and_the_most(void **state)
{
    (void)state;
    Rrun__Limits limits = RRUN__LIMITS__INIT;
    start.limits = &limits;
    config.memory_bytes = 1000;
    limits.memory_bytes = 1001;
    expect_refusal(RRUN__EXIT__OUTCOME__REFUSED, "--memory is over this runner's limit of 1000");
    limits.memory_bytes = 0;
    expect_admission();
    assert_int_equal(request.limits.memory_bytes, 1000);
}

static void a_claim_is_for_the_named_devices_only(void **state)
{
    (void)state;
    Rrun__Placement placement = RRUN__PLACEMENT__INIT;
    ProtobufCBinaryData names[] = { bytes_of("gpu1"), bytes_of("gpu7") };
    placement.devices = names;
    placement.n_devices = COUNT_OF(names);
    placement.gpus = 2;
    start.placement = &placement;
    expect_refusal(RRUN__EXIT__OUTCOME__REFUSED, "fewer than 2 devices");
    placement.gpus = 1;
    expect_admission();
    assert_int_equal(request.claim.allowed, device_set_of(1));
}

static void a_bare_name_is_not_found_in_folders_that_tests_cannot_see(void **state)
{
    (void)state;
    start.program = bytes_of("sh");
    expect_refusal(RRUN__EXIT__OUTCOME__NOT_FOUND, "sh not found in PATH");
    strings_add(&isolation.sandbox.system_paths, "/bin");
    expect_admission();
    strings_clear(&isolation.sandbox.system_paths);
    assert_string_equal(request.program, "/bin/sh");
}

static void a_request_outlives_the_config_that_admitted_it(void **state)
{
    (void)state;
    Rrun__Variable *variable =
        variable_new(&config.arena, "SHADE", "old", RRUN__VARIABLE__LAYER__RUNNER, "[env]");
    array_push(&config.environment.variables, variable);
    expect_admission();
    memcpy(variable->value.data, "new", variable->value.len);
    agent_config_clear(&config);
    assert_string_equal(environment_get(&request.environment, "SHADE"), "old");
}

static Rrun__Exit exit_of(struct sandbox_result result)
{
    Rrun__Exit exit = RRUN__EXIT__INIT;
    outcome_describe(&result, &(struct sandbox_limits){ .timeout_ms = 2000 }, "", &exit,
                     &request.arena);
    return exit;
}

static void the_runners_own_trouble_is_never_the_programs(void **state)
{
    (void)state;
    static const struct {
        int code;
        Rrun__Exit__Outcome outcome;
    } rows[] = { { ENOENT, RRUN__EXIT__OUTCOME__NOT_FOUND },
                 { ENOEXEC, RRUN__EXIT__OUTCOME__NOT_EXECUTABLE },
                 { ENOMEM, RRUN__EXIT__OUTCOME__FAULT },
                 { EIO, RRUN__EXIT__OUTCOME__FAULT } };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_int_equal(
            exit_of((struct sandbox_result){ SANDBOX_EXEC_FAILED, .error.code = rows[i].code })
                .outcome,
            rows[i].outcome);
    assert_int_equal(exit_of((struct sandbox_result){ SANDBOX_BROKE }).outcome,
                     RRUN__EXIT__OUTCOME__FAULT);
}

static void a_stopping_agent_excuses_only_sigterm(void **state)
{
    (void)state;
    static const struct {
        enum sandbox_outcome outcome;
        int wait_status;
        enum ending_kind ending;
    } rows[] = { { SANDBOX_ENDED, SIGTERM, ENDING_NO_VERDICT },
                 { SANDBOX_ENDED, W_EXITCODE(128 + SIGTERM, 0), ENDING_NO_VERDICT },
                 { SANDBOX_ENDED, W_EXITCODE(SIGTERM, 0), ENDING_FAILED },
                 { SANDBOX_ENDED, SIGSEGV, ENDING_CRASHED },
                 { SANDBOX_TIMED_OUT, SIGTERM, ENDING_TIMED_OUT } };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        Rrun__Exit exit = exit_of((struct sandbox_result){ rows[i].outcome, rows[i].wait_status });
        outcome_excuse_sigterm(&exit);
        assert_int_equal(ending_of(&exit).kind, rows[i].ending);
    }
}

#define REQUEST_TEST(test) cmocka_unit_test_setup_teardown(test, make_request, clear_request)

int main(void)
{
    const struct CMUnitTest tests[] = {
        REQUEST_TEST(a_daemon_loosens_only_what_its_config_allows),
        REQUEST_TEST(the_runners_limit_is_the_default_and_the_most),
        REQUEST_TEST(a_claim_is_for_the_named_devices_only),
        REQUEST_TEST(a_bare_name_is_not_found_in_folders_that_tests_cannot_see),
        REQUEST_TEST(a_request_outlives_the_config_that_admitted_it),
        REQUEST_TEST(the_runners_own_trouble_is_never_the_programs),
        REQUEST_TEST(a_stopping_agent_excuses_only_sigterm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
