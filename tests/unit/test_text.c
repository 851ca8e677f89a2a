/* Escaping of text, and the encodings in which a file of lines may be saved. */
#include "base/fd.h"
#include "base/lines.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define BYTES(text) (text), sizeof(text) - 1

static void test_escaping(void **state)
{
    (void)state;
    static const struct {
        const char *data;
        size_t size, valid_size;
        const char *escaped, *made_valid;
    } cases[] = {
        { BYTES("a\tb"), 3, "a\tb", "a\tb" },
        { BYTES("\n\x1b\x7f"), 3, "\\x0a\\x1b\\x7f", "\n\x1b\x7f" },
        { BYTES("\0"), 1, "\\x00", "" },
        { BYTES("\xc2\x9b"), 2, "\\xc2\\x9b", "\xc2\x9b" },
        { BYTES("\u00a0\u20ac\ufffd\U0010ffff"), 12, "\u00a0\u20ac\ufffd\U0010ffff", NULL },
        /* NOLINTNEXTLINE(misc-misleading-bidirectional) */
        { BYTES("\xe2\x80\xae\xe2\x81\xa6\u05d0"), 8, "\\xe2\\x80\\xae\\xe2\\x81\\xa6\u05d0",
          "\xe2\x80\xae\xe2\x81\xa6\u05d0" },
        { BYTES("z\x80z"), 1, "z\\x80z", NULL },
        { BYTES("\xe2\x82z"), 0, "\\xe2\\x82z", NULL },
        { BYTES("z\xf0\x9f\x98"), 1, "z\\xf0\\x9f\\x98", NULL },
        { BYTES("\xc0\xaf"), 0, "\\xc0\\xaf", NULL },                   /* overlong */
        { BYTES("\xe0\x9f\xbf"), 0, "\\xe0\\x9f\\xbf", NULL },          /* overlong */
        { BYTES("\xed\xa0\x80"), 0, "\\xed\\xa0\\x80", NULL },          /* a surrogate */
        { BYTES("\xf4\x90\x80\x80"), 0, "\\xf4\\x90\\x80\\x80", NULL }, /* past Unicode */
        { BYTES("\xef\xbf\xbe"), 0, "\\xef\\xbf\\xbe", NULL },          /* not in XML */
        { BYTES("\xef\xbf\xbf"), 0, "\\xef\\xbf\\xbf", NULL },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_buffer struct buffer escaped = { 0 }, valid = { 0 };
        text_escape(&escaped, cases[i].data, cases[i].size);
        text_make_valid(&valid, cases[i].data, cases[i].size);
        assert_string_equal(buffer_text(&escaped), cases[i].escaped);
        assert_string_equal(buffer_text(&valid),
                            cases[i].made_valid ? cases[i].made_valid : cases[i].escaped);
        assert_int_equal(text_valid_size(cases[i].data, cases[i].size), cases[i].valid_size);
    }
}

static int add_line(void *context, char *line, unsigned number, struct error *err)
{
    (void)err;
    buffer_format(context, "%u:%s;", number, line);
    return 0;
}

static void test_encodings(void **state)
{
    (void)state;
    static const struct {
        const char *data;
        size_t size;
        const char *lines; /* NULL if the file is refused */
    } cases[] = {
        { BYTES(""), "" },
        { BYTES("x\r\ny\rz\n\n w "), "1:x;2:y;3:z;5:w;" },
        { BYTES("\ufeffx\n\ufeffy"), "1:x;2:y;" },
        { BYTES("caf\xe9"), "1:caf\xe9;" }, /* a file's name need not be UTF-8 */
        { BYTES("\xff\xfe"), "" },
        { BYTES("\xff\xfex\0\r\0\n\0\xac\x20\x3d\xd8\x00\xde"), "1:x;2:\u20ac\U0001f600;" },
        { BYTES("\xfe\xff\0x\0\n\x20\xac\xd8\x3d\xde\x00"), "1:x;2:\u20ac\U0001f600;" },
        { BYTES("x\0\xe9\0"), "1:x\u00e9;" },
        { BYTES("\0x\0\xe9"), "1:x\u00e9;" },
        { BYTES("x\0\xff\xff"), "1:x\xef\xbf\xbf;" },
        { BYTES("x\0\x3d\xd8\n\0y\0\x3d\xd8"), "1:x;2:y;" }, /* halves of pairs */
        { BYTES("x\0y"), NULL },
        { BYTES("\xff\xfe\0\0x\0\0\0"), NULL }, /* UTF-32 */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_close int fd = fd_from_memory("lines", cases[i].data, cases[i].size);
        auto_free char *path = xformat("/proc/self/fd/%d", fd);
        auto_buffer struct buffer seen = { 0 };
        struct error err;
        assert_int_equal(lines_each(path, add_line, &seen, &err), cases[i].lines ? 0 : -1);
        if (cases[i].lines)
            assert_string_equal(buffer_text(&seen), cases[i].lines);
        else
            assert_non_null(strstr(err.text, "save it as UTF-8"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_escaping),
        cmocka_unit_test(test_encodings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
