#include "sandbox/crash/codec.h"

#include <setjmp.h>
#include <signal.h>

#include <cmocka.h>

static struct crash_report make_report(size_t processes, size_t threads, size_t frames,
                                       const char *function)
{
    struct crash_report report = { .more_processes = 3 };
    strings_add(&report.libraries, "/usr/lib/libdriver.so");
    while (report.processes.count < processes) {
        struct crash_process process = { .pid = 2,
                                         .program = "/test",
                                         .is_test = true,
                                         .signal_number = SIGSEGV,
                                         .cause = "cause",
                                         .has_address = true,
                                         .address = UINT64_MAX,
                                         .unflushed = "a\0b",
                                         .unflushed_size = 3 };
        while (process.threads.count < threads) {
            struct crash_thread thread = { .id = 5, .name = "worker", .state = "" };
            while (thread.frames.count < frames)
                array_push(&thread.frames,
                           (struct crash_frame){ "/test", 0x40, function, "test.c", 7, true });
            array_push(&process.threads, thread);
        }
        array_push(&report.processes, process);
    }
    return report;
}

static void encode(struct crash_report report, struct buffer *out)
{
    crash_report_encode(&report, out);
    crash_report_clear(&report);
}

static void keeps_every_fact(void **state)
{
    (void)state;
    auto_buffer struct buffer bytes = { 0 }, again = { 0 };
    struct crash_report report;
    encode(make_report(2, 2, 2, "main"), &bytes);
    assert_true(crash_report_decode(bytes.data, bytes.size, &report));
    const struct crash_process *process = &report.processes.items[1];
    assert_true(process->address == UINT64_MAX && process->is_test && !process->while_exiting);
    assert_memory_equal(process->unflushed, "a\0b", 3);
    assert_string_equal(process->threads.items[1].frames.items[1].function, "main");
    encode(report, &again);
    assert_int_equal(again.size, bytes.size);
    assert_memory_equal(again.data, bytes.data, bytes.size);
}

static void cuts_stacks_to_fit(void **state)
{
    (void)state;
    auto_free char *long_name = xformat("%5000s", "");
    auto_buffer struct buffer bytes = { 0 };
    struct crash_report report;
    encode(make_report(2, CRASH_THREADS_MAX, CRASH_FRAMES_MAX, long_name), &bytes);
    assert_true(crash_report_decode(bytes.data, bytes.size, &report));
    const struct crash_thread *last =
        &report.processes.items[1].threads.items[CRASH_THREADS_MAX - 1];
    assert_true(last->more_frames);
    assert_in_range(last->frames.count, 1, CRASH_FRAMES_MAX - 1);
    crash_report_clear(&report);
}

static void refuses_what_is_cut_or_over_a_limit(void **state)
{
    (void)state;
    auto_buffer struct buffer bytes = { 0 };
    struct crash_report report;
    encode(make_report(1, 1, 1, "main"), &bytes);
    for (size_t size = 0; size < bytes.size; size++) {
        assert_false(crash_report_decode(bytes.data, size, &report));
        assert_int_equal(report.processes.count, 0);
    }
    assert_false(crash_report_decode(bytes.data, bytes.size + 1, &report));
    encode(make_report(CRASH_PROCESSES_MAX + 1, 0, 0, ""), &bytes);
    assert_false(crash_report_decode(bytes.data, bytes.size, &report));
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(keeps_every_fact),
                                        cmocka_unit_test(cuts_stacks_to_fit),
                                        cmocka_unit_test(refuses_what_is_cut_or_over_a_limit) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
