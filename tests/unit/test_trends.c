/* Trends that are planted in made-up results, entered into a real history, and found again. */
#include "controller/results/trends/trends.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <math.h>
#include <setjmp.h>
#include <sqlite3.h>
#include <stdlib.h>

#include <cmocka.h>

struct lab {
    char folder[32];
    struct history *history;
    double now_s;
    int run, failures_of_fill;
    json_t *trends;
};

static int set_up(void **state)
{
    struct lab *lab = *state = xalloc(sizeof *lab);
    strcpy(lab->folder, "/tmp/rrun-test-XXXXXX");
    uint64_t today = clock_wall_ms() / 86400000;
    lab->now_s = (double)(today - 29) * 86400 + 3600;
    srand48(1);
    lab->history = mkdtemp(lab->folder) ? history_new(NULL, lab->folder) : NULL;
    return lab->history ? 0 : -1;
}

static int tear_down(void **state)
{
    auto_free struct lab *lab = *state;
    history_free(lab->history);
    json_decref(lab->trends);
    return folder_remove(AT_FDCWD, lab->folder);
}

/* A host's name starts with its model. */
static json_t *attempt(struct lab *lab, const char *test, const char *host, const char *status,
                       double seconds)
{
    auto_free char *model = xstrndup(host, strcspn(host, "-"));
    return json_pack("{ss ss ss ss ss ss sf sf ss}", "test", test, "status", status, "host", host,
                     "device", "gpu0", "model", model, "driver", "1.6", "started",
                     lab->now_s += 0.01, "duration_s", seconds, "reason",
                     string_is(status, "crash") ? "killed by SIGSEGV" : "exit code 1");
}

static void note(struct lab *lab, json_t *result)
{
    history_note_result(lab->history, result);
    json_decref(result);
}

static void end_run(struct lab *lab, double hours)
{
    auto_free char *name = xformat("ci-%d", lab->run++);
    struct digest digest = digest_of(name, strlen(name));
    struct digest_hex commit = digest_to_hex(&digest);
    commit.text[40] = 0;
    struct error err;
    assert_int_equal(history_add(lab->history,
                                 &(struct history_update){ .run = name, .commit = commit.text },
                                 &err),
                     0);
    history_free(lab->history);
    lab->history = history_new(NULL, lab->folder);
    lab->now_s += hours * 3600;
}

/* Gives "KIND NAME" for each trend, between commas. */
static char *find_trends(struct lab *lab)
{
    auto_free char *path = path_join(lab->folder, "events");
    struct answer answer;
    struct error err;
    assert_int_equal(answer_open(&answer, &(struct results_options){ .json = path }, &err), 0);
    assert_int_equal(outlet_close(&answer.screen, &err), 0);
    struct trends_settings settings = { 31 * UINT64_C(86400000), 20, &(struct strings){ 0 } };
    assert_int_equal(trends_answer(&answer, lab->history, &settings, &err), 0);
    assert_int_equal(answer_close(&answer, 0, &err), 0);

    auto_buffer struct buffer file = { 0 };
    auto_strings struct strings lines = { 0 }, found = { 0 };
    assert_int_equal(file_read(AT_FDCWD, path, 1 << 24, &file), 0);
    strings_split(&lines, buffer_text(&file), "\n");
    json_decref(lab->trends);
    lab->trends = json_object();
    array_each(line, &lines) {
        json_t *trend = json_loads(*line, 0, NULL);
        strings_format(&found, "%s %s%s", event_text(trend, "kind"), event_text(trend, "test"),
                       event_text(trend, "host"));
        json_object_set_new(lab->trends, found.items[found.count - 1], trend);
    }
    strings_sort(&found);
    return strings_join(&found, ", ");
}

static const char *text_at(const struct lab *lab, const char *trend, const char *part,
                           const char *key)
{
    const json_t *event = json_object_get(lab->trends, trend);
    return event_text(part ? json_object_get(event, part) : event, key);
}

static double number_at(const struct lab *lab, const char *trend, const char *key)
{
    return event_number(json_object_get(lab->trends, trend), key);
}

static double noise(double spread)
{
    return exp(spread * sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
}

/* One run for each mark: '.' and 'F' on one host, ',' and 'f' on another. 'X' is an expected
 * failure, and 'R' one that a retry passes. */
static char *trends_of_marks(void **state, const char *marks)
{
    struct lab *lab = *state;
    auto_free char *path = path_join(lab->folder, "history.sqlite");
    history_free(lab->history);
    lab->history = history_new(NULL, lab->folder);
    assert_int_equal(folder_remove(AT_FDCWD, path), 0);
    for (lab->run = 0; *marks; marks++) {
        const char *host = strchr("f,", *marks) ? "x-b" : "x-a";
        json_t *earlier = *marks == 'R' ? attempt(lab, "t", "x-b", "fail", 1) : NULL;
        const char *status = strchr("Ff", *marks) ? "fail"
                             : *marks == 'X'      ? "xfail"
                             : earlier            ? "flaky"
                                                  : "pass";
        json_t *result = attempt(lab, "t", host, status, 1);
        if (earlier)
            json_object_set_new(result, "earlier", json_pack("[o]", earlier));
        note(lab, result);
        end_run(lab, 0.01);
    }
    return find_trends(lab);
}

static void broken_and_flaky_are_told_apart(void **state)
{
    static const char *const cases[][3] = {
        { "....", "" },
        { "..FFF..", "" },    /* one fault, mended */
        { ".,Ff.,", "" },     /* the same on two hosts */
        { ".,FfFfFf,,", "" }, /* mended, and not yet run again on the first host */
        { "..XXX", "" },
        { "FFFF", "broken t", "ci-0" },
        { "...F", "broken t", "ci-3" },
        { ".F..FFF", "broken t", "ci-4" },
        { ".F,,fF", "broken t", "ci-4" },
        { ".,F,F,F,", "broken t", "ci-2" }, /* only on one host */
        { "..FFFFFFFFFFFFFFFFFFFFFFFFF", "broken t", "ci-2" },
        { ".F.F.", "flaky t" },
        { ".F.F.FF", "flaky t" },
        { "..R", "flaky t" },
        { ".F...F.....FFFFFF", "broken t", "ci-11" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_free char *found = trends_of_marks(state, cases[i][0]);
        if (!string_is(found, cases[i][1]))
            fail_msg("%s gives '%s'", cases[i][0], found);
        if (cases[i][2])
            assert_string_equal(text_at(*state, "broken t", "first_failure", "run"), cases[i][2]);
    }
}

static void a_cell_that_always_fails_is_not_flaky(void **state)
{
    struct lab *lab = *state;
    for (int run = 0; run < 5; run++) {
        for (int cell = 0; cell < 2; cell++) {
            json_t *result = attempt(lab, "t", "x-a", cell ? "fail" : "pass", 1);
            json_object_set_new(result, "vary", json_pack("{ss}", "A", cell ? "new" : "old"));
            note(lab, result);
        }
        end_run(lab, 1);
    }
    auto_free char *found = find_trends(lab);
    assert_string_equal(found, "broken t");
    assert_string_equal(text_at(lab, "broken t", "vary", "A"), "new");
}

static void noise_is_no_trend(void **state)
{
    struct lab *lab = *state;
    static const char *const hosts[] = { "x-a", "x-b", "x-c" };
    for (int run = 0; run < 30; run++) {
        for (int i = 0; i < 1000; i++) {
            auto_free char *test = xformat("t%d", i);
            double outlier = drand48() < 0.01 ? 5 : 1;
            note(lab, attempt(lab, test, hosts[lrand48() % 3], "pass",
                              outlier * noise(0.05 * (1 + i % 6))));
        }
        end_run(lab, 23.9);
    }
    auto_free char *found = find_trends(lab);
    assert_string_equal(found, "");
}

static const struct planted {
    const char *test;
    double seconds, flakiness;
    int breaks_at, mends_at, slows_at; /* runs, or 0 */
    double factor;
    const char *only_on;
} planted[] = {
    { "image/read", 1.2, .breaks_at = 101 },
    { "kernel/spec_constants", 0.7, .breaks_at = 117 },
    { "reduction/atomic64", 2, .breaks_at = 70, .only_on = "A770-a" },
    { "queue/flush", 0.4, .breaks_at = 40, .mends_at = 52 },
    { "usm/fill", 0.9, 0.25 },
    { "graph/replay", 3, 0.08 },
    { "event/profiling", 0.5, 0.04 },
    { "matrix/joint_mad", 4, .slows_at = 62, 1.8 },
    { "jit/link", 11, .slows_at = 112, 1.5 },
};

static void play(struct lab *lab, const struct planted *test, const char *host)
{
    bool is_broken = test->breaks_at && lab->run >= test->breaks_at &&
                     (!test->mends_at || lab->run < test->mends_at) &&
                     (!test->only_on || string_is(host, test->only_on));
    double seconds = test->seconds * noise(0.06) *
                     (test->slows_at && lab->run >= test->slows_at ? test->factor : 1) *
                     (string_is(host, "A770-c") && lab->run >= 80 ? 1.45 : 1);
    const char *status = is_broken ? "crash" : drand48() < test->flakiness ? "fail" : "pass";
    lab->failures_of_fill += string_is(test->test, "usm/fill") && string_is(status, "fail");
    note(lab, attempt(lab, test->test, host, status, seconds));
}

/* Four runs a day. tests/formats/history-of-a-month.sqlite is what this left. */
static void a_month_gives_what_was_planted(void **state)
{
    struct lab *lab = *state;
    static const char *const hosts[] = { "A770-a", "A770-b", "A770-c" };
    while (lab->run < 120) {
        for (size_t h = 0; h < COUNT_OF(hosts); h++) {
            for (size_t i = 0; i < COUNT_OF(planted); i++)
                play(lab, &planted[i], hosts[h]);
            for (int i = 0; i < 8 + lab->run / 30; i++) {
                auto_free char *name = xformat("basic/case%d", i);
                play(lab, &(struct planted){ name, 0.3 + i }, hosts[h]);
            }
        }
        end_run(lab, 5.99);
    }
    auto_free char *found = find_trends(lab);
    assert_string_equal(found, "broken image/read, broken kernel/spec_constants, "
                               "broken reduction/atomic64, flaky event/profiling, "
                               "flaky graph/replay, flaky usm/fill, slow-host A770-c, "
                               "slower jit/link, slower matrix/joint_mad");
    assert_string_equal(text_at(lab, "broken image/read", "first_failure", "run"), "ci-101");
    assert_string_equal(text_at(lab, "broken image/read", "last_pass", "run"), "ci-100");
    assert_int_equal(number_at(lab, "broken image/read", "failures"), 3 * 19);
    assert_non_null(strstr(text_at(lab, "broken reduction/atomic64", NULL, "text"),
                           "50 failures in a row, only on A770-a; first failed"));
    assert_string_equal(text_at(lab, "slower jit/link", NULL, "run"), "ci-112");
    assert_true(fabs(number_at(lab, "slower matrix/joint_mad", "ratio") - 1.9) < 0.2);
    assert_int_equal(number_at(lab, "flaky usm/fill", "failures"), lab->failures_of_fill);
    assert_int_equal(number_at(lab, "flaky usm/fill", "runs"), 3 * 120);
    assert_true(fabs(number_at(lab, "slow-host A770-c", "ratio") - 1.45) < 0.05);
}

static int64_t ask(sqlite3 *db, const char *sql)
{
    sqlite3_stmt *row;
    assert_int_equal(sqlite3_prepare_v2(db, sql, -1, &row, NULL), SQLITE_OK);
    int64_t value = sqlite3_step(row) == SQLITE_ROW ? sqlite3_column_int64(row, 0) : 0;
    assert_int_equal(sqlite3_finalize(row), SQLITE_OK);
    return value;
}

static void a_full_history_loses_only_its_oldest_counts(void **state)
{
    struct lab *lab = *state;
    for (int day = 0; day < 29; day++) {
        note(lab, attempt(lab, "breaks", "A-a", day < 2 ? "pass" : "fail", 1));
        end_run(lab, 24);
    }
    /* Each day gets 3 MiB, so 21 of them fit. */
    auto_free char *path = path_join(lab->folder, "history.sqlite");
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    ask(db, "PRAGMA synchronous = OFF");
    ask(db, "INSERT INTO days (day, track, passes_ms) SELECT day, 0, zeroblob(3 << 20) FROM days");
    note(lab, attempt(lab, "breaks", "A-a", "fail", 1));
    end_run(lab, 0);
    assert_int_equal(ask(db, "SELECT count(DISTINCT day) FROM days"), 21 + 1);
    assert_int_equal(ask(db, "SELECT max(day) - min(day) FROM days"), 21);
    assert_int_equal(ask(db, "SELECT count(*) FROM runs"), 21 + 1 + 2);
    sqlite3_close(db);

    auto_free char *found = find_trends(lab);
    assert_string_equal(found, "broken breaks");
    assert_int_equal(number_at(lab, "broken breaks", "failures"), 28);
    assert_string_equal(text_at(lab, "broken breaks", "last_pass", "run"), "ci-1");
    assert_string_equal(text_at(lab, "broken breaks", "first_failure", "run"), "ci-2");
    assert_non_null(strstr(text_at(lab, "broken breaks", NULL, "text"), "; first failed"));
}

#define IN_LAB(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_LAB(broken_and_flaky_are_told_apart),
        IN_LAB(a_cell_that_always_fails_is_not_flaky),
        IN_LAB(noise_is_no_trend),
        IN_LAB(a_full_history_loses_only_its_oldest_counts),
        IN_LAB(a_month_gives_what_was_planted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
