#include "controller/attempt/verdict.h"

#include "base/process.h"
#include "controller/sources/frameworks/gtest.h"
#include "controller/sources/pattern.h"
#include "proto/ending.h"

#include <stdio.h>

static const struct verdict passed = { STATUS_PASS };

struct verdict verdict_make(enum status status, const char *format, ...)
{
    struct verdict verdict;
    verdict.status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(verdict.reason, sizeof verdict.reason, format, args);
    va_end(args);
    return verdict;
}

static struct verdict judge_code(struct ending ending)
{
    if (ending.kind == ENDING_PASSED)
        return passed;
    return verdict_make(ending.kind == ENDING_SKIPPED ? STATUS_SKIP : STATUS_FAIL, "exit code %d",
                        ending.code);
}

/* In ctest's own order. A pass expression stands in for the exit code, and 77 is no skip. */
static struct verdict judge_ctest(const struct ctest_rules *rules, int code,
                                  const struct findings *findings)
{
    if (findings->skip)
        return verdict_make(STATUS_SKIP, "the output matches SKIP_REGULAR_EXPRESSION '%s'",
                            pattern_text(findings->skip));
    if (code == rules->skip_code)
        return verdict_make(STATUS_SKIP, "exit code %d, its SKIP_RETURN_CODE", code);
    bool success = !findings->fail && (rules->pass ? findings->pass != NULL : code == 0);
    if (success != rules->will_fail)
        return passed;
    if (success)
        return verdict_make(STATUS_FAIL, "it succeeded, but has WILL_FAIL");
    if (findings->fail)
        return verdict_make(STATUS_FAIL, "the output matches FAIL_REGULAR_EXPRESSION '%s'",
                            pattern_text(findings->fail));
    if (rules->pass && !rules->pass[0])
        return verdict_make(STATUS_FAIL,
                            "its PASS_REGULAR_EXPRESSION is not valid, so nothing matches");
    if (rules->pass)
        return verdict_make(STATUS_FAIL, "the output does not match PASS_REGULAR_EXPRESSION '%s'%s",
                            pattern_text(rules->pass[0]), rules->pass[1] ? ", or any other" : "");
    return verdict_make(STATUS_FAIL, "exit code %d", code);
}

static struct verdict judge_piglit(struct ending ending, const struct findings *findings)
{
    const char *result = findings->piglit;
    if (!string_among(result, (const char *[]){ "pass", "skip", "warn", NULL }))
        return verdict_make(STATUS_FAIL, "piglit's result is %s", result);
    if (findings->piglit_subtest_failed)
        return verdict_make(STATUS_FAIL, "a piglit subtest failed");
    if (ending.kind != ENDING_PASSED || string_is(result, "pass"))
        return judge_code(ending);
    return verdict_make(string_is(result, "skip") ? STATUS_SKIP : STATUS_PASS,
                        "piglit's result is %s", result);
}

static struct verdict judge_marked(enum status status, const struct findings *findings)
{
    static const char *const usual_reasons[STATUS_COUNT] = {
        [STATUS_PASS] = "",
        [STATUS_SKIP] = "the case was skipped",
        [STATUS_XFAIL] = "it failed, as it says it will",
        [STATUS_XPASS] = "it passed, but says that it will fail",
    };
    if (status == STATUS_SKIP && *findings->skip_message)
        return verdict_make(status, "%s", findings->skip_message);
    return verdict_make(status, "%s",
                        *findings->reason       ? findings->reason
                        : usual_reasons[status] ? usual_reasons[status]
                                                : "the case failed");
}

struct verdict verdict_of_case(const struct findings *findings)
{
    return judge_marked(findings->case_status, findings);
}

static bool case_has_failed(const struct findings *findings)
{
    return findings->case_ended && status_is_failure(findings->case_status);
}

/* Whether the failure of a case that was not asked for accounts for an exit code. */
static bool others_explain(struct ending ending, const struct findings *findings)
{
    return ending_is_exit(ending) && ending.kind != ENDING_PASSED &&
           (findings->other_suite_failed || (findings->other_failed && !findings->loose_failure));
}

static bool is_judged_as_case(const struct test *test, struct ending ending,
                              const struct findings *findings)
{
    const struct ctest_rules *rules = test->traits->ctest;
    if (!rules)
        return test->kind == TEST_CASE && !findings->in_doubt;
    /* ctest takes the process's end for the case's, which is right if that case ran, and no other.
     */
    return rules->gtest_case && (findings->others_ran || findings->empty) &&
           !(ending_is_exit(ending) && ending.code == rules->skip_code);
}

bool verdict_ignores_exit(const struct test *test, const Rrun__Exit *exit,
                          const struct findings *findings)
{
    struct ending ending = ending_of(exit);
    return is_judged_as_case(test, ending, findings) && ending.kind != ENDING_NO_VERDICT &&
           findings->case_ended &&
           (*findings->other_case || (!case_has_failed(findings) && !findings->in_case &&
                                      !findings->suite_failed && others_explain(ending, findings)));
}

static struct verdict judge_absent_case(const struct test *test)
{
    if (test->traits->ctest)
        return verdict_make(STATUS_SKIP, "GoogleTest did not run %s", test_asked_case(test));
    return verdict_make(STATUS_NOT_RUN,
                        "its source has no such case there, though it had where it was listed\n"
                        "if its cases depend on the device, pass --each kind");
}

static struct verdict judge_case(const struct test *test, struct ending ending,
                                 const struct findings *findings)
{
    if (case_has_failed(findings))
        return verdict_of_case(findings);
    if (findings->case_reported && status_is_failure(findings->reported_status))
        return judge_marked(findings->reported_status, findings);
    if (findings->suite_failed)
        return verdict_make(STATUS_FAIL, "SetUpTestSuite or TearDownTestSuite failed");
    if (ending.kind != ENDING_PASSED && (findings->in_case || !others_explain(ending, findings)))
        return judge_code(ending);
    bool reached_end = findings->over || findings->case_reported || !findings->begun;
    if (findings->case_ended && !findings->in_case && reached_end)
        return verdict_of_case(findings);
    if (findings->case_reported)
        return judge_marked(findings->reported_status, findings);
    if (findings->over && *findings->skip_message && !findings->turns)
        return judge_marked(STATUS_SKIP, findings);
    const struct framework *framework = test->traits->ctest ? &framework_gtest : test->framework;
    bool ran_none = findings->empty || (findings->over && !framework->has_report);
    if (!findings->case_begun && (ran_none || (findings->others_ran && reached_end)))
        return judge_absent_case(test);
    if (ending.kind != ENDING_PASSED)
        return judge_code(ending);
    if (findings->case_ended && !findings->in_case)
        return verdict_make(STATUS_FAIL, "it exited early with 0, before %s had finished",
                            framework->name);
    return verdict_make(STATUS_FAIL, "it exited early with 0, before the case had %s",
                        findings->in_case ? "ended" : "begun");
}

/* For a binary that runs as one test, and has exited with 0. */
static struct verdict judge_whole_binary(const struct test *test, const struct findings *findings)
{
    if (*findings->other_case)
        return verdict_make(STATUS_FAIL, "it exited early with 0, in %s", findings->other_case);
    if (findings->other_failed || findings->other_suite_failed)
        return verdict_make(STATUS_FAIL, "a case failed, although it exited with 0");
    if (findings->empty && !findings->begun)
        return verdict_make(STATUS_SKIP, "%s found no case to run", test->framework->name);
    return passed;
}

/* For a process that did not exit. */
static struct verdict judge_death(struct ending ending, const char *reason)
{
    if (ending.kind == ENDING_TIMED_OUT)
        return verdict_make(STATUS_TIMEOUT, "%s", *reason ? reason : "it timed out");
    if (ending.kind == ENDING_OUT_OF_MEMORY)
        return verdict_make(STATUS_OOM, "%s", *reason ? reason : "it ran out of memory");
    return verdict_make(STATUS_CRASH, "killed by %s", signal_name_of(ending.signal).text);
}

struct verdict verdict_of_exit(const struct test *test, const Rrun__Exit *exit,
                               const struct findings *findings)
{
    struct ending ending = ending_of(exit);
    if (ending.kind == ENDING_NO_VERDICT)
        return verdict_make(STATUS_LOST, "%s", text_of(exit->reason));
    bool is_case = is_judged_as_case(test, ending, findings);
    if (is_case && (*findings->other_case || findings->stopped) && findings->case_ended)
        return verdict_of_case(findings);
    if (is_case && *findings->other_case)
        return verdict_make(
            STATUS_NOT_RUN,
            "the binary ran other cases first, and never got past %s\n"
            "let its main() keep the filter that rrun gives, and name no two cases so "
            "alike that a filter takes both",
            findings->other_case);
    if (test->traits->meson && (ending_is_exit(ending) || ending.kind == ENDING_CRASHED)) {
        auto_buffer struct buffer reason = { 0 };
        enum status status = meson_judge(test->traits->meson, &findings->meson, ending, &reason);
        return verdict_make(status, "%s", buffer_text(&reason));
    }
    if (!ending_is_exit(ending))
        return judge_death(ending, text_of(exit->reason));

    if (is_case)
        return judge_case(test, ending, findings);
    /* Its marks are in doubt. 77 is no skip here: Catch2 2 exits with its count of failures. */
    if (test->kind == TEST_CASE && ending.code)
        return verdict_make(STATUS_FAIL, "exit code %d", ending.code);
    if (test->traits->ctest)
        return judge_ctest(test->traits->ctest, ending.code, findings);
    if (test->kind == TEST_COMMAND && test->framework && ending.kind == ENDING_PASSED)
        return judge_whole_binary(test, findings);
    return *findings->piglit ? judge_piglit(ending, findings) : judge_code(ending);
}
