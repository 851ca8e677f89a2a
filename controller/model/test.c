#include "controller/model/test.h"

const struct test_traits test_plain_traits = { 0 };

const char *test_asked_case(const struct test *test)
{
    return test->traits->ctest ? test->traits->ctest->gtest_case : test->case_key;
}
