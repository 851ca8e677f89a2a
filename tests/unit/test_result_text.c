#include "controller/results/formats/display.h"
#include "controller/results/store/mask.h"
#include "controller/results/store/rawlog.h"
#include "controller/results/store/runs.h"

#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static void text_is_made_plain(void **state)
{
    static const char *const cases[][2] = {
        { "a\tb\r\nc\rd\r", "a\tb\nc\\x0dd\\x0d" },
        { "\033[1;31mred\033[m \033[2J \033[31", "red \\x1b[2J \\x1b[31" },
        { "\xc3\xbc \xc3 \xed\xa0\x80", "\xc3\xbc \\xc3 \\xed\\xa0\\x80" },
        { "###[a] ## [b] ##VSO[c", "##\\x23[a] ## [b] #\\x23VSO[c" },
        /* Dropping a colour code must not put a command together. */
        { "#\033[0m#[error]", "#\\x23[error]" },
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_buffer struct buffer out = { 0 };
        display_text(&out, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(buffer_text(&out), cases[i][1]);
    }
}

static void json_keeps_its_meaning(void **state)
{
    static const char text[] = "</script> ###[error] \\< # <!--";
    auto_buffer struct buffer json = { 0 }, safe = { 0 };
    json_auto_t *value = json_string(text);
    (void)state;
    event_dump(value, &json);
    display_json(&safe, json.data);
    assert_null(strchr(safe.data, '<'));
    assert_null(strstr(safe.data, "##["));
    json_auto_t *read_back = json_loads(safe.data, JSON_DECODE_ANY, NULL);
    assert_string_equal(json_string_value(read_back), text);
}

static void secrets_are_masked_however_the_stream_is_cut(void **state)
{
    static const char stream[] = "abababc abcd abcdef ababcabcd abcde";
    auto_strings struct strings values = { 0 };
    (void)state;
    strings_split(&values, "ababc abcd abcdef", " ");
    for (size_t step = 1; step < sizeof stream; step++) {
        auto_buffer struct buffer in = { 0 }, out = { 0 };
        for (size_t at = 0; at < strlen(stream); at += step) {
            buffer_add(&in, stream + at, SMALLER(step, strlen(stream) - at));
            mask_move(&values, &in, false, &out);
        }
        mask_move(&values, &in, true, &out);
        assert_string_equal(out.data, "ab<secret> <secret> <secret> <secret><secret> <secret>e");
    }
}

static void check_log(const char *folder, size_t limit, size_t size, size_t step)
{
    static const char data[] = "abcdefghijklmnopqrstuvwxyz0123456789";
    struct rawlog log;
    assert_int_equal(rawlog_open(&log, path_join(folder, "log"), limit), 0);
    for (size_t at = 0; at < size; at += step)
        assert_int_equal(rawlog_write(&log, data + at, SMALLER(step, size - at)), 0);
    assert_int_equal(rawlog_close(&log), 0);

    size_t tail = limit - limit / 2;
    auto_free char *expected =
        size <= limit ? xstrndup(data, size)
                      : xformat("%.*s\n[rrun: %zu bytes dropped here]\n%.*s", (int)(limit / 2),
                                data, size - limit, (int)tail, data + size - tail);
    auto_buffer struct buffer stored = { 0 };
    assert_int_equal(file_read(AT_FDCWD, log.path, 1024, &stored), 0);
    assert_string_equal(buffer_text(&stored), expected);
    assert_int_equal(unlink(log.path), 0);
    free(log.path);
}

static void a_log_keeps_head_and_tail_at_every_size(void **state)
{
    char folder[] = "/tmp/rrun-test-XXXXXX";
    (void)state;
    assert_non_null(mkdtemp(folder));
    for (size_t limit = 1; limit <= 10; limit += 3)
        for (size_t size = 0; size <= 30; size++)
            for (size_t step = 1; step <= 27; step *= 3)
                check_log(folder, limit, size, step);
    assert_int_equal(rmdir(folder), 0);
}

static void any_name_gives_a_folder_of_its_own(void **state)
{
    auto_free char *long_name = xformat("%0300d", 1), *other_long_name = xformat("%0300d", 2);
    const char *const names[] = { "a/b", "a%2Fb", ".", "..", "-rf", long_name, other_long_name };
    auto_strings struct strings ids = { 0 };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        auto_free char *id = runs_id_of(names[i]);
        assert_true(path_is_name(id) && strlen(id) <= 255 && id[0] != '-');
        strings_add_new(&ids, id);
    }
    assert_int_equal(ids.count, COUNT_OF(names));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_made_plain),
        cmocka_unit_test(json_keeps_its_meaning),
        cmocka_unit_test(secrets_are_masked_however_the_stream_is_cut),
        cmocka_unit_test(a_log_keeps_head_and_tail_at_every_size),
        cmocka_unit_test(any_name_gives_a_folder_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
