/* What an exec needs. The kernel itself opens a script's interpreter and a program's loader, where
 * no filter sees it, so they are found here first. */
#pragma once

#include "sandbox/paths/files.h"

struct exec_plan {
    char *program; /* the real file to execute, or NULL if the call can go on as it is */
    /* For a script, these take the place of the first argument. */
    struct strings arguments;
};

/* With `stays_direct`, a lower file gets a copy if that lets the call go on as it is. */
int exec_plan_make(struct test_files *files, const struct walk_order *order, bool stays_direct,
                   struct exec_plan *ret);
void exec_plan_clear(struct exec_plan *plan);
#define auto_exec_plan __attribute__((cleanup(exec_plan_clear)))
