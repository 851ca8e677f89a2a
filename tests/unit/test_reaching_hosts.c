/* known_hosts, and the text that goes to and comes from Slurm. */
#include "controller/links/slurm/job.h"
#include "controller/links/slurm/request.h"
#include "controller/links/ssh/known_hosts.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

/* The key "one", and "two". */
#define ONE " type b25l\n"
#define TWO " type dHdv\n"

static void judges_host_keys(void **state)
{
    (void)state;
    static const struct {
        const char *port, *text;
        enum known_verdict verdict;
    } cases[] = {
        { "22", "", HOST_KEY_UNKNOWN },
        { "22", "gpu" ONE, HOST_KEY_KNOWN },
        { "22", "  other,GPU\ttype\tb25l a comment\r\n", HOST_KEY_KNOWN },
        { "22", "gpu type b25l", HOST_KEY_KNOWN },
        { "22", "#gpu" ONE, HOST_KEY_UNKNOWN },
        { "22", "gpu2" ONE, HOST_KEY_UNKNOWN },
        { "22", "g*,!gpu" ONE, HOST_KEY_UNKNOWN },
        { "22", "gpu" TWO, HOST_KEY_CHANGED },
        { "22", "gpu" TWO "gpu" ONE, HOST_KEY_KNOWN },
        { "22", "gpu" ONE "odd\n|1|\n|1|!|!" ONE "@revoked *" ONE, HOST_KEY_REVOKED },
        { "22", "gpu" ONE "@revoked *" TWO, HOST_KEY_KNOWN },
        { "22", "@cert-authority gpu" ONE, HOST_KEY_UNKNOWN },
        { "22", "@future gpu" ONE, HOST_KEY_UNKNOWN },
        { "22", "[gpu]:2222" ONE, HOST_KEY_UNKNOWN },
        { "2222", "[gpu]:2222" ONE, HOST_KEY_KNOWN },
        { "2222", "[g?u]:*" ONE, HOST_KEY_KNOWN },
        { "2222", "gpu" ONE, HOST_KEY_KNOWN },
        { "2222", "gpu" TWO, HOST_KEY_UNKNOWN },
        { "2222", "gpu" ONE "[gpu]:2222" TWO, HOST_KEY_CHANGED },
        { "2222", "[gpu]:2222" ONE "@revoked gpu" ONE, HOST_KEY_REVOKED },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct known_hosts known;
        const char *place;
        known_hosts_init(&known, "Gpu", cases[i].port);
        known_hosts_parse(&known, "file", cases[i].text);
        if (known_hosts_judge(&known, (struct public_key){ "one", 3 }, &place) != cases[i].verdict)
            fail_msg("wrong verdict on port %s for: %s", cases[i].port, cases[i].text);
        known_hosts_clear(&known);
    }
}

static void reads_a_key_type_within_bounds(void **state)
{
    (void)state;
    auto_free char *whole = public_key_type((struct public_key){ "\0\0\0\3rsa", 7 });
    auto_free char *cut = public_key_type((struct public_key){ "\xff\xff\xff\xffrsa", 7 });
    auto_free char *tiny = public_key_type((struct public_key){ "\0\0", 2 });
    assert_string_equal(whole, "rsa");
    assert_string_equal(cut, "");
    assert_string_equal(tiny, "");
}

static void sorts_srun_options(void **state)
{
    (void)state;
    struct slurm_request request;
    struct error err;
    assert_int_equal(slurm_request_parse(" -N 2 --mpi pmix --overlap -wa,b --comment='x y' -u "
                                         "--cpu-bind=none --jobid 7 --exclusive",
                                         &request, &err),
                     0);
    auto_free char *allocation = strings_join(&request.for_allocation, "|");
    auto_free char *steps = strings_join(&request.for_steps, "|");
    assert_string_equal(allocation, "-N|2|-wa,b|--comment=x y|--exclusive");
    assert_string_equal(steps, "--mpi|pmix|--cpu-bind=none");
    assert_string_equal(request.job, "7");
    assert_string_equal(request.nodes, "a,b");
    slurm_request_clear(&request);
    assert_int_equal(slurm_request_parse("-N2 hostname", &request, &err), -1);
    slurm_request_clear(&request);
}

static void reads_grants(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        unsigned cpus, gpus;
    } cases[] = {
        { "   Nodes=n[1-2,5] CPU_IDs=0 Mem=0 GRES=", 1, 0 },
        { "   Nodes=n[1-2,5] CPU_IDs=0-3,8 Mem=0 GRES=gpu:2(IDX:0-1)", 5, 2 },
        { "   Nodes=n[1-2,5] CPU_IDs=0-1 GRES=nic:1(IDX:0),gpu:a100:2(IDX:0,3),gpu:t4:1(IDX:4)", 2,
          3 },
        { "   Nodes=n[1-2,5] CPU_IDs=0-1 GRES=gpumem:4(IDX:0),gpu:4", 2, 4 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_free char *text = xformat("JobId=7 \n   NumNodes=2 NumCPUs=4\n \n%s\n", cases[i].line);
        auto_slurm_job struct slurm_job job = { 0 };
        slurm_job_parse(text, "7", &job);
        assert_int_equal(job.grants.count, 1);
        assert_string_equal(job.grants.items[0].nodes, "n[1-2,5]");
        assert_int_equal(job.grants.items[0].cpus, cases[i].cpus);
        assert_int_equal(job.grants.items[0].gpus, cases[i].gpus);
    }
}

static void reads_a_jobs_state(void **state)
{
    (void)state;
    static const struct {
        const char *id, *text;
        bool runs, has_uneven_gpus;
    } cases[] = {
        { "7", "", false, false },
        { "7", "JobId=7 \n   JobState=RUNNING Reason=None\n   TresPerNode=gres:gpu:2", true,
          false },
        { "7", "JobId=7 \n   JobState=CONFIGURING\n   TresPerJob=gres:gpu:3", true, true },
        { "7", "JobId=7 \n   JobState=SIGNALING\n   TresPerTask=cpu=2,gres/gpu=1", true, true },
        { "7", "JobId=7 JobName=a JobState=RUNNING\n   JobState=COMPLETING", false, false },
        { "7", "JobId=8 \n   JobState=RUNNING\n\nJobId=7 \n   JobState=PENDING", false, false },
        { "7_1", "JobId=8 \n   JobState=RUNNING\n   TresPerTask=cpu=2", true, false },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_slurm_job struct slurm_job job = { 0 };
        slurm_job_parse(cases[i].text, cases[i].id, &job);
        if (job.runs != cases[i].runs || job.has_uneven_gpus != cases[i].has_uneven_gpus)
            fail_msg("misread: %s", cases[i].text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(judges_host_keys),   cmocka_unit_test(reads_a_key_type_within_bounds),
        cmocka_unit_test(sorts_srun_options), cmocka_unit_test(reads_grants),
        cmocka_unit_test(reads_a_jobs_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
