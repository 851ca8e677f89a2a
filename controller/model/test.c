#include "controller/model/test.h"

const struct test_traits test_plain_traits = { 0 };
