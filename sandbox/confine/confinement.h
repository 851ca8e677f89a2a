/* What confines one test at the Landlock level. The init enters a Landlock domain, and the test's
 * process enters another within it just before its exec. So the init can trace and signal the test,
 * but not the other way round. Only the test loads the filter that holds calls. */
#pragma once

#include "sandbox/confine/guard.h"
#include "sandbox/confine/rules.h"

struct confinement {
    struct rules rules;
    struct guard guard;
    struct sock_fprog holds;
};

/* The init's part. The rules are made, and the init has no privilege left. */
int confinement_enter(struct confinement *confinement, const struct sandbox_config *config,
                      const struct sandbox_spec *spec, const struct sock_fprog *holds,
                      struct error *err);
