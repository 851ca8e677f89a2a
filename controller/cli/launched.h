/* Tests whose command has rrun for its launcher, as in a CMake tree whose emulator is rrun. A suite
 * does the launcher's job already, and from inside a sandbox the launcher could reach no host. */
#pragma once

#include "controller/sources/catalog.h"

/* Takes the launcher out of the test's command, and makes what its options ask for the test's own.
 * The catalog gets a warning for each option that a test cannot have and `call` was not given. */
void launched_unwrap(struct catalog *catalog, struct test *test, const void *call);
