/* What a test asks of the dispatcher: where it may run, and what to run there. `arena` holds what
 * the placement or the request points to. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/suite/expect/expectations.h"

/* What holds for all of a suite's tests. */
struct request_settings {
    struct planner *planner;
    const struct expectations *expectations;
    const struct strings *env; /* of -e */
    int64_t gpus;              /* -1 if not given */
    uint64_t timeout_ms;       /* of a test that has none of its own; 0 is no limit */
    bool timeout_is_given;
    bool has_pins;
    const char *cell_require; /* those of --require that name a cell's value, joined; or NULL */
};

struct placement request_placement(const struct request_settings *settings, const struct test *test,
                                   const struct cell *cell, struct arena *arena);
void request_describe(const struct request_settings *settings, const struct test *test,
                      const struct strings *vary, struct plan_request *ret, struct arena *arena);
/* A copy of the list for a request, which ends with NULL. */
const char *const *request_keep_list(const struct strings *list, struct arena *arena);
/* Sets the words that follow the test's own. */
void request_add_words(struct plan_request *request, const struct strings *words,
                       struct arena *arena);
/* As plan_check_pins(). */
int request_check_pins(const struct request_settings *settings, const struct test *test,
                       const struct strings *vary, struct error *err);
uint64_t request_timeout_ms(const struct request_settings *settings, const struct test *test);
/* The same for a framework's process, outside its cases. */
uint64_t request_setup_timeout_ms(const struct request_settings *settings, const struct test *test);
/* The value that the call gives a variable, or NULL. */
const char *request_variable(const struct request_settings *settings, const struct strings *vary,
                             const char *name);
