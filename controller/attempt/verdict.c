#include "controller/attempt/verdict.h"

#include "base/process.h"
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

static struct verdict skipped_case(const struct findings *findings)
{
    const char *message = findings->skip_message;
    return verdict_make(STATUS_SKIP, "%s", *message ? message : "GTEST_SKIP");
}

struct verdict verdict_of_case(const struct findings *findings)
{
    if (findings->case_end == GTEST_OK)
        return passed;
    if (findings->case_end == GTEST_SKIPPED)
        return skipped_case(findings);
    return verdict_make(STATUS_FAIL, "the case failed");
}

static struct verdict judge_gtest(struct ending ending, const struct findings *findings)
{
    if (findings->case_end == GTEST_FAILED || findings->case_in_xml == GTEST_XML_FAILED)
        return verdict_make(STATUS_FAIL, "the case failed");
    if (findings->suite_failed)
        return verdict_make(STATUS_FAIL, "SetUpTestSuite or TearDownTestSuite failed");
    if (ending.kind != ENDING_PASSED)
        return judge_code(ending);
    if (findings->empty)
        return verdict_make(STATUS_NOT_RUN,
                            "the binary has no such case there, though it had where it was listed\n"
                            "if its cases depend on the device, pass --each kind");
    bool reached_end = findings->over || findings->case_in_xml || !findings->begun;
    if (findings->case_end && reached_end)
        return verdict_of_case(findings);
    if (findings->case_in_xml == GTEST_XML_SKIPPED ||
        (findings->over && findings->skip_announced && !findings->case_begun))
        return skipped_case(findings);
    if (findings->case_in_xml == GTEST_XML_OK)
        return passed;
    return verdict_make(STATUS_FAIL, "it exited early with 0, before %s",
                        findings->case_end     ? "GoogleTest had finished"
                        : findings->case_begun ? "the case had ended"
                                               : "the case had begun");
}

struct verdict verdict_of_exit(const struct test *test, const Rrun__Exit *exit,
                               const struct findings *findings)
{
    const char *reason = text_of(exit->reason);
    struct ending ending = ending_of(exit);
    if (ending.kind == ENDING_TIMED_OUT)
        return verdict_make(STATUS_TIMEOUT, "%s", *reason ? reason : "it timed out");
    if (ending.kind == ENDING_OUT_OF_MEMORY)
        return verdict_make(STATUS_OOM, "%s", *reason ? reason : "it ran out of memory");
    if (ending.kind == ENDING_CRASHED)
        return verdict_make(STATUS_CRASH, "killed by %s", signal_name_of(ending.signal).text);
    if (ending.kind == ENDING_NO_VERDICT)
        return verdict_make(STATUS_LOST, "%s", reason);

    if (test->traits->ctest)
        return judge_ctest(test->traits->ctest, ending.code, findings);
    if (test->kind == TEST_GTEST_CASE)
        return judge_gtest(ending, findings);
    if (ending.kind == ENDING_PASSED && findings->empty && !findings->begun)
        return verdict_make(STATUS_SKIP, "GoogleTest found no case to run");
    return *findings->piglit ? judge_piglit(ending, findings) : judge_code(ending);
}
