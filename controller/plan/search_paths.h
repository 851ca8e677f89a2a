/* The caller's PATH, PYTHONPATH and their like: which of their entries a test keeps. */
#pragma once

#include "controller/files/find/tree.h"
#include "controller/plan/scope.h"

bool search_path_is_known(const char *name);
/* Whether it has an entry that is not a folder of the system. */
bool search_path_has_own(const char *value);
/* Whether the command is one compiled program that starts nothing that can be foreseen. What it
 * keeps of a search path then depends only on its folder and its working folder. `compiled` holds
 * the programs that are known to be such, so that each is read once. */
bool search_path_is_plain(const struct inputs_request *command, struct path_set *compiled);
/* Adds to the scope the programs that the test can be seen to start from a PATH of `value`. Each
 * brings its install prefix, as the test's own program does. */
void search_path_find_started(const char *value, struct test_scope *scope);
/* Gives the value for the test, or NULL if the runner's own will do. The caller frees it. */
char *search_path_fit(const char *name, const char *value, const struct test_scope *scope);
/* For a test that failed: names the entries outside its roots that hold what its output says it did
 * not find. */
void search_path_name_missed(const char *name, const char *value, const struct tree *tree,
                             const char *cwd, const char *output, struct strings *hints);
