/* What a test has, which decides whether a folder or a device index of the caller's means anything
 * to it, and where to say so if not. */
#pragma once

#include "controller/files/find/inputs.h"

struct test_scope {
    struct inputs_cache *inputs;
    const struct inputs_request *command;
    unsigned gpus;
    struct strings programs;  /* the command's, and those that it can be seen to start */
    struct strings started;   /* those of the latter whose prefixes must become roots */
    struct strings *hints;    /* lines for a test that fails */
    struct strings *warnings; /* lines for any test, since it may pass falsely */
};
