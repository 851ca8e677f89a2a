/* A run's results on a real loop, with real files, pipes and history. */
#include "controller/results/results.h"
#include "controller/results/store/history.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

struct bench {
    char folder[32];
    struct results_options options;
    struct results *results;
    struct watch start, reader;
    int pipe_fds[2];
    size_t added, read_lines;
    bool caught_up;
};

static int set_up(void **state)
{
    struct bench *bench = *state = xalloc(sizeof *bench);
    strcpy(bench->folder, "/tmp/rrun-test-XXXXXX");
    bench->options.commit = bench->folder; /* any text, so that no output waits for git */
    return mkdtemp(bench->folder) ? 0 : -1;
}

static int tear_down(void **state)
{
    auto_free struct bench *bench = *state;
    watch_clear(&bench->start);
    watch_clear(&bench->reader);
    loop_free();
    free(bench->options.json);
    return folder_remove(AT_FDCWD, bench->folder);
}

static void stop_loop(void *context)
{
    ((struct bench *)context)->caught_up = true;
    loop_quit();
}

static void open_results(struct bench *bench, enum results_console console)
{
    struct error err;
    bench->results = results_open(&(struct results_setup){ .options = &bench->options,
                                                           .folder = bench->folder,
                                                           .title = "test",
                                                           .console = console,
                                                           .quiet = true },
                                  &err);
    assert_non_null(bench->results);
    results_on_caught_up(bench->results, stop_loop, bench);
}

static void run_on_loop(struct bench *bench, loop_callback *callback)
{
    watch_init_timer(&bench->start, callback, bench);
    watch_soon(&bench->start);
    loop_run();
}

static void add_pass(struct bench *bench, const char *test, const char *output, uint64_t ms)
{
    struct logbooks logbooks = { 0 };
    array_push(&logbooks, results_new_logbook(bench->results, test));
    logbook_write(logbooks.items[0], LOG_STDOUT, output, strlen(output));
    logbook_end(logbooks.items[0], &(struct logbook_end){ STATUS_PASS, .duration_us = ms * 1000 });
    results_add(bench->results, &(struct result){ test, STATUS_PASS }, logbooks);
}

static bool json_has(const struct bench *bench, const char *text)
{
    auto_buffer struct buffer json = { 0 };
    assert_int_equal(file_read(AT_FDCWD, bench->options.json, 1 << 24, &json), 0);
    return strstr(buffer_text(&json), text);
}

static void add_behind_a_long_log(void *context)
{
    struct bench *bench = context;
    add_pass(bench, "first", "short", 1);
    assert_true(json_has(bench, "\"first\""));
    add_pass(bench, "long", "more than the limit", 1);
    for (; !results_are_behind(bench->results); bench->added++) {
        assert_true(bench->added < 10000);
        results_event(bench->results, "later", json_pack("{sI}", "n", (json_int_t)bench->added));
    }
    assert_false(json_has(bench, "\"long\"") || json_has(bench, "later"));
}

static void output_keeps_its_order_behind_a_long_log(void **state)
{
    struct bench *bench = *state;
    bench->options.json = path_join(bench->folder, "events");
    bench->options.log_limit_bytes = 8;
    open_results(bench, CONSOLE_SILENT);
    run_on_loop(bench, add_behind_a_long_log);
    assert_true(bench->caught_up);
    assert_int_equal(results_close(bench->results), 0);

    auto_buffer struct buffer expected = { 0 };
    buffer_add_text(&expected, "}\n");
    for (size_t i = 0; i < bench->added; i++)
        buffer_format(&expected, "{\"event\":\"later\",\"n\":%zu}\n", i);
    buffer_add_text(&expected, "{\"event\":\"end\"");
    assert_true(json_has(bench, "\"long\"") && json_has(bench, expected.data));
}

static void read_pipe(void *context)
{
    struct bench *bench = context;
    char data[65536];
    for (ssize_t size = read(bench->pipe_fds[0], data, sizeof data); size > 0; size--)
        bench->read_lines += data[size - 1] == '\n';
    if (bench->read_lines == bench->added + 1)
        loop_quit();
}

static void add_until_behind(void *context)
{
    struct bench *bench = context;
    auto_free char *text = xformat("%0100000d", 0);
    for (; !results_are_behind(bench->results); bench->added++) {
        assert_true(bench->added < 1000);
        results_event(bench->results, "big", json_pack("{ss}", "text", text));
    }
    watch_init_read(&bench->reader, bench->pipe_fds[0], read_pipe, bench);
    watch_start(&bench->reader);
}

/* The reader is on the same thread, so a write that waited for it would never end. */
static void an_unread_pipe_holds_back_the_caller_and_not_the_loop(void **state)
{
    struct bench *bench = *state;
    assert_int_equal(pipe(bench->pipe_fds), 0);
    bench->options.json = xformat("/proc/self/fd/%d", bench->pipe_fds[1]);
    open_results(bench, CONSOLE_SILENT);
    run_on_loop(bench, add_until_behind);
    assert_true(bench->caught_up && !results_are_behind(bench->results));
    loop_run();
    assert_int_equal(bench->read_lines, bench->added + 1);
    results_cancel(bench->results);
    watch_clear(&bench->reader);
    fd_close(&bench->pipe_fds[0]);
    fd_close(&bench->pipe_fds[1]);
}

static void begin_suite(void *context)
{
    struct bench *bench = context;
    results_set_total(bench->results, 1);
    assert_true(results_are_behind(bench->results));
}

static void no_test_starts_before_the_history_knows_of_the_run(void **state)
{
    struct bench *bench = *state;
    open_results(bench, CONSOLE_SUITE);
    run_on_loop(bench, begin_suite);
    results_cancel(bench->results);

    auto_strings struct strings tests = { 0 };
    struct error err;
    open_results(bench, CONSOLE_SUITE);
    assert_int_equal(results_last_failures(bench->results, &tests, &err), -1);
    assert_non_null(strstr(err.text, "was killed"));
    results_cancel(bench->results);
}

static void durations_are_recalled_by_name_and_by_case(void **state)
{
    static const char *const names[] = { "bin", "bin/A.a", "bin/\xff", "bin0", "bin.x/A.a" };
    struct bench *bench = *state;
    open_results(bench, CONSOLE_SILENT);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        add_pass(bench, names[i], "", 100 + i);
    assert_int_equal(results_close(bench->results), 0);

    open_results(bench, CONSOLE_SILENT);
    results_recall(bench->results, "bin", true);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(results_expected_ms(bench->results, names[i]), i < 3 ? 100 + i : 0);
    /* So many that the whole history is read. */
    for (int i = 0; i < 1000; i++)
        results_recall(bench->results, "unknown", false);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(results_expected_ms(bench->results, names[i]), 100 + i);
    assert_int_equal(results_expected_ms(bench->results, "unknown"), 0);
    results_cancel(bench->results);
}

/* Enters a run of the one test "a", with these further fields. */
static void enter_run(struct bench *bench, const char *run, const char *fields)
{
    static long clock_s;
    clock_s = LARGER(clock_s, time(NULL));
    auto_free char *line = xformat("{\"test\":\"a\",\"job\":\"job-%s\",\"started\":%ld,%s}", run,
                                   ++clock_s, fields),
                   *commit = xformat("commit-%s", run);
    json_auto_t *result = json_loads(line, 0, NULL);
    assert_non_null(result);
    struct history *history = history_new(NULL, bench->folder);
    history_note_result(history, result);
    struct error err;
    assert_int_equal(
        history_add(history, &(struct history_update){ .run = run, .commit = commit }, &err), 0);
    history_free(history);
}

static uint64_t gpu_bytes_after(struct bench *bench, const char *status, int bytes)
{
    auto_free char *fields = xformat("\"status\":\"%s\",\"gpu_memory_bytes\":%d", status, bytes);
    enter_run(bench, "run", fields);
    open_results(bench, CONSOLE_SILENT);
    results_recall(bench->results, "a", false);
    uint64_t expected = results_expected_gpu_bytes(bench->results, "a");
    results_cancel(bench->results);
    return expected;
}

static void gpu_memory_rises_at_once_and_sinks_slowly(void **state)
{
    assert_int_equal(gpu_bytes_after(*state, "pass", 0), 1);
    assert_int_equal(gpu_bytes_after(*state, "pass", 100), 100);
    assert_int_equal(gpu_bytes_after(*state, "fail", 900), 900);
    assert_int_equal(gpu_bytes_after(*state, "fail", 100), 900);
    assert_int_equal(gpu_bytes_after(*state, "pass", 100), 800);
}

static void the_past_has_each_last_pass_and_the_first_failure_since(void **state)
{
    struct bench *bench = *state;
    enter_run(bench, "old", "\"status\":\"pass\",\"host\":\"x\"");
    enter_run(bench, "other", "\"status\":\"pass\",\"host\":\"y\",\"vary\":{\"A\":\"1\"}");
    enter_run(bench, "good", "\"status\":\"pass\",\"host\":\"x\",\"device\":\"gpu1\"");
    enter_run(bench, "bad", "\"status\":\"crash\",\"host\":\"x\",\"signal\":\"SIGSEGV\"");
    for (int i = 0; i < 15; i++)
        enter_run(bench, "later", "\"status\":\"fail\",\"host\":\"x\"");
    enter_run(bench, "lost", "\"status\":\"lost\",\"host\":\"x\"");

    json_auto_t *passes = json_array(), *failures = json_array();
    open_results(bench, CONSOLE_SILENT);
    results_past(bench->results, "a", passes, failures);
    results_cancel(bench->results);
    assert_int_equal(json_array_size(passes), 2);
    auto_buffer struct buffer last = { 0 };
    event_dump(json_array_get(passes, 0), &last);
    assert_non_null(strstr(last.data, "\"run\":\"good\",\"commit\":\"commit-good\","
                                      "\"job\":\"job-good\",\"host\":\"x\",\"device\":\"gpu1\""));
    assert_string_equal(event_text(json_object_get(json_array_get(passes, 1), "vary"), "A"), "1");
    assert_int_equal(json_array_size(failures), 11);
    assert_string_equal(event_text(json_array_get(failures, 0), "run"), "later");
    assert_string_equal(event_text(json_array_get(failures, 10), "commit"), "commit-bad");
    assert_string_equal(event_text(json_array_get(failures, 10), "reason"), "killed by SIGSEGV");
}

static void a_released_history_is_read_unchanged_and_then_added_to(void **state)
{
    struct bench *bench = *state;
    auto_buffer struct buffer before = { 0 }, after = { 0 };
    auto_free char *path = path_join(bench->folder, "history.sqlite");
    assert_int_equal(file_read(AT_FDCWD, "formats/1/home/history.sqlite", 1 << 20, &before), 0);
    assert_int_equal(file_replace(path, before.data, before.size, 0600), 0);

    struct error err;
    struct history *history = history_new(NULL, bench->folder);
    json_auto_t *past = json_array();
    assert_int_equal(history_recall(history, "passes", false, &err), 0);
    assert_true(history_duration_ms(history, "passes") > 0);
    assert_int_equal(history_past(history, "passes", past, past, &err), 0);
    assert_int_equal(json_array_size(past), 0);
    history_free(history);
    assert_int_equal(file_read(AT_FDCWD, path, 1 << 20, &after), 0);
    assert_int_equal(after.size, before.size);
    assert_memory_equal(after.data, before.data, before.size);

    assert_int_equal(gpu_bytes_after(bench, "pass", 100), 100);
    /* The released rrun refuses any other user_version. */
    buffer_clear(&after);
    assert_int_equal(file_read(AT_FDCWD, path, 1 << 20, &after), 0);
    assert_memory_equal(after.data + 60, "\0\0\0\1", 4);
}

#define LOST "{\"event\":\"result\",\"status\":\"lost\",\"test\":"

static void a_line_reads_the_same_after_any_other(void **state)
{
    static const char *const lines[] = {
        LOST "\"a\",\"vary\":{}}\n",
        LOST "\"b\",\"vary\":{}}\n",
        LOST "\"\",\"vary\":{}}\n",
        LOST "\"\\u00fc\\\"\",\"vary\":{}}\n",
        LOST "\"\xff\",\"vary\":{}}\n",
        LOST "\"a\",\"reason\":\"x\",\"vary\":{}}\n",
        LOST "\"a\",\"vary\":{},\"repeat\":1}\n",
        LOST "\"b\",\"vary\":{},\"repeat\":20}\n",
        LOST "\"b\",\"vary\":{},\"repeat\":}\n",
        LOST "\"b\",\"reason\":\"},\\\"repeat\\\":3\",\"vary\":{}}\n",
        LOST "\"b\",\"vary\":{\n",
        LOST "\"b\n",
        "{\"event\":\"result\",\"status\":\"skip\",\"test\":\"a\",\"vary\":{}}\n",
        "{\"event\":\"end\"}\n",
    };
    (void)state;
    struct event_parser parser = { 0 };
    for (size_t i = 0; i < COUNT_OF(lines) * COUNT_OF(lines); i++) {
        const char *before = lines[i / COUNT_OF(lines)], *line = lines[i % COUNT_OF(lines)];
        event_parse(&parser, before, strlen(before));
        const json_t *event = event_parse(&parser, line, strlen(line));
        json_auto_t *expected = json_loads(line, 0, NULL);
        assert_true(expected ? json_equal(event, expected) : !event);
    }
    event_parser_clear(&parser);
}

int main(void)
{
#define WITH_BENCH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        WITH_BENCH(output_keeps_its_order_behind_a_long_log),
        WITH_BENCH(an_unread_pipe_holds_back_the_caller_and_not_the_loop),
        WITH_BENCH(no_test_starts_before_the_history_knows_of_the_run),
        WITH_BENCH(durations_are_recalled_by_name_and_by_case),
        WITH_BENCH(gpu_memory_rises_at_once_and_sinks_slowly),
        WITH_BENCH(the_past_has_each_last_pass_and_the_first_failure_since),
        WITH_BENCH(a_released_history_is_read_unchanged_and_then_added_to),
        cmocka_unit_test(a_line_reads_the_same_after_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
