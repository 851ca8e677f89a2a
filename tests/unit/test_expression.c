#include "controller/model/expression.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char *const features[] = { "gpu",   "gpu-intel-gen12", "level_zero",
                                        "c++20", "driverless",      "sg=8",
                                        NULL };

static int evaluate(const char *text, const char *driver)
{
    struct error err;
    return expression_evaluate(text, &(struct facts){ features, driver }, &err);
}

static void operators_bind_as_in_lit(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int value;
    } cases[] = {
        { "gpu", 1 },
        { "cuda", 0 },
        { "gpu-intel", 0 },
        { "!cuda", 1 },
        { "!!cuda", 0 },
        { "true", 1 },
        { "gpu || cuda && hip", 1 },
        { "(gpu || cuda) && hip", 0 },
        { "!gpu || level_zero", 1 },
        { "  gpu&&c++20 ", 1 },
        { "driverless && sg=8", 1 },
        { "gpu-{{intel|amd}}-gen{{[0-9]+}}", 1 },
        { "{{intel}}", 0 },
        { "gpu-intel-gen{{\\d+}}", 1 },
        { "{{((((((((((((((((((((g*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*)*pu}}", 1 },
        { "c++{{..}}", 1 },
        { "sg='8' && \"sg=\\x38\" && 'c++'{{\\d+}}", 1 },
        { "'true' || 'gpu || gpu' || '{{gpu}}'", 0 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (evaluate(cases[i].text, NULL) != cases[i].value)
            fail_msg("%s", cases[i].text);
}

static void versions_compare_by_number(void **state)
{
    (void)state;
    assert_int_equal(evaluate("driver < 1.6.33276", "1.6.9"), 1);
    assert_int_equal(evaluate("driver<1.6.33276", "1.6.33276"), 0);
    assert_int_equal(evaluate("driver <= 1.6.33276", "1.6.33276+22"), 1);
    assert_int_equal(evaluate("driver == 3.1.0", "3.1+debian"), 1);
    assert_int_equal(evaluate("driver >= 580", "580.65.06"), 1);
    assert_int_equal(evaluate("driver > 580.100", "580.65.06"), 0);
    assert_int_equal(evaluate("driver != 2", "2.0.1"), 1);
    assert_int_equal(evaluate("driver < 9 || driver >= 9 || driver != 9", ""), 0);
}

static void a_bad_expression_says_where(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "", "at the end" },
        { "gpu &", "before '&'" },
        { "gpu cuda", "before 'cuda'" },
        { "(gpu", "')'" },
        { "gpu)", "before ')'" },
        { "driver < new", "a version" },
        { "drivr < 2", "only 'driver'" },
        { "{{[}}", "regular expression" },
        { "cuda && ", "at the end" },
        { "{{((ab){999}){999} }}", "too large" },
        { "a{{", "before '{{'" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_int_equal(expression_evaluate(cases[i][0], NULL, &err), -1);
        if (!strstr(err.text, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.text);
    }
}

static void deep_nesting_is_refused(void **state)
{
    (void)state;
    auto_free char *text = xalloc(1000001);
    memset(text, '(', 1000000);
    assert_int_equal(evaluate(text, NULL), -1);
}

static void every_name_can_be_quoted(void **state)
{
    (void)state;
    static const char *const names[] = {
        "A=1", "A=/opt/old", "A= #'\"\\x41\\\n\xff", "A={{.}}", "driver=1", "a b=", "A=) || true"
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        auto_free char *quoted = expression_quote(names[i]);
        auto_free char *line = xformat("%s# it's why", quoted);
        auto_strings struct strings assumed = { 0 };
        strings_add(&assumed, names[i]);
        auto_free char *applied = expression_assume(quoted, &assumed);
        assert_string_equal(applied, "true");
        assert_int_equal(evaluate(quoted, "1"), 0);
        assert_int_equal(expression_size(line), strlen(quoted));
        assert_null(strchr(quoted, '\n'));
    }
    assert_int_equal(evaluate("A='open", NULL), -1);
    assert_int_equal(evaluate("A=/opt", NULL), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_bind_as_in_lit),   cmocka_unit_test(every_name_can_be_quoted),
        cmocka_unit_test(versions_compare_by_number), cmocka_unit_test(a_bad_expression_says_where),
        cmocka_unit_test(deep_nesting_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
