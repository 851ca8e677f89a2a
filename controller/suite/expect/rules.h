/* Which of the rules for a test holds in a cell. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/suite/expect/expectations.h"

/* Why the test is expected to be so at `site`, or NULL. The caller frees it. With no `site`, only a
 * rule without a condition holds. */
char *rule_find(const struct expectations *expectations, enum rule_verb verb,
                const struct test *test, const struct cell *cell, const struct site *site);
/* The skip rule that keeps the test off a device which it could otherwise have had, or NULL. */
const char *rule_find_skip_in_pool(const struct expectations *expectations, const struct test *test,
                                   const struct cell *cell, const struct dispatch *dispatch);
