#include "controller/model/wrappers.h"

#include "base/buffer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* `expected` has the changes in brackets, then the words, with a star on each program. */
static void check(const char *line, const char *expected)
{
    auto_strings struct strings words = { 0 };
    strings_split(&words, line, " ");
    auto_unwrapped struct unwrapped command;
    wrappers_remove(strings_list(&words), &command);
    auto_buffer struct buffer text = { 0 };
    if (command.folder)
        buffer_format(&text, "in %s ", command.folder);
    array_each(change, &command.changes)
        buffer_format(&text, "[%s] ", *change);
    for (size_t i = 0; i < command.words.count; i++) {
        array_each(place, &command.programs)
            buffer_add_text(&text, *place == i ? "*" : "");
        buffer_format(&text, "%s ", command.words.items[i]);
    }
    assert_string_equal(string_trim(text.data), expected);
}

static void leading_envs_are_taken_out(void **state)
{
    (void)state;
    check("./t A=1 env B=2", "*./t A=1 env B=2");
    check("env env A=x:y env B=1 C= /abs/t -v", "[A=x:y] [B=1] [C=] */abs/t -v");
    check("/usr/bin/env -u A -uB --unset=C --unset D -- E=1 t", "[A] [B] [C] [D] [E=1] *t");
    check("env -i -C sub A=1 t", "in sub [] [A=1] *t");
    check("env A=1", "[A=1] *env");
}

static void an_env_that_is_not_understood_stays(void **state)
{
    (void)state;
    check("env -u A -S t", "*env -u A -S t");
    check("env -u", "*env -u");
    check("not env -C sub t", "*not *env -C sub t");
    check("./env A=1 t", "*./env A=1 t");
}

static void wrappers_are_seen_through(void **state)
{
    (void)state;
    check("not --crash env A=1 ./t", "[A=1] *not --crash *./t");
    check("timeout -k 5 --foreground 60 nice -n 3 /llvm/not ./t -k",
          "*timeout -k 5 --foreground 60 *nice -n 3 */llvm/not *./t -k");
    check("timeout -- 60 t", "*timeout -- 60 *t");
    check("timeout 60", "*timeout 60");
    check("not", "*not");
    check("/bin/cmake -E env A=1 --unset=B LD_PRELOAD=x -- t C=2",
          "[A=1] [B] */bin/cmake -E env LD_PRELOAD=x -- *t C=2");
    check("cmake -E env A=1 --modify A=reset: t", "*cmake -E env A=1 --modify A=reset: t");
    check("cmake -E", "*cmake -E");
}

static void a_preload_does_not_reach_the_wrapper(void **state)
{
    (void)state;
    check("not env A=1 LD_PRELOAD=x.so ./t", "[A=1] *not *env LD_PRELOAD=x.so *./t");
    check("env LD_PRELOAD=x.so not ./t", "[LD_PRELOAD=x.so] *not *./t");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(leading_envs_are_taken_out),
        cmocka_unit_test(an_env_that_is_not_understood_stays),
        cmocka_unit_test(wrappers_are_seen_through),
        cmocka_unit_test(a_preload_does_not_reach_the_wrapper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
