/* What is checked before a test runs. Every error here is the user's misuse. */
#pragma once

#include "controller/results/results.h"
#include "controller/suite/run/request.h"

/* That --write-expect can write `path`, and that it is none of the files that --expect reads. */
int check_rules_writable(const char *path, const struct strings *rule_files, struct error *err);
/* Names the selected tests that conflict with a pin, so that they need not be found one run at a
 * time. Fails only if that `is_error`. */
int check_pins(const struct request_settings *requests, const struct tests *tests,
               const struct matrix *matrix, bool is_error, struct results *results,
               struct error *err);
/* Warns of variables that a framework's tests will not get, though whoever set one counts on it. */
void check_framework_variables(const struct request_settings *requests, const struct tests *tests,
                               const struct strings *vary, struct results *results);
/* Every --device must exist, or may do so on a host that has not answered. */
int check_devices(const struct strings *wanted, const struct dispatch *dispatch, struct error *err);
/* That a run of `total` results can take `count` more tests in each repeat. */
int check_room(size_t total, size_t count, unsigned repeats, struct error *err);
/* For a run in which nothing ran. Fails if a --require asks for a value of a variable that is
 * varied, which is most likely mistyped. */
int check_required_values(const struct strings *require, const struct strings *vary,
                          struct error *err);
