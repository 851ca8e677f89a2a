/* The caller's own variables, and which of them a test gets. */
#pragma once

#include "controller/plan/scope.h"
#include "controller/plan/settings.h"

/* Takes a copy of the environment. `settings` must outlive it. */
struct callers *callers_new(const struct plan_settings *settings);
void callers_free(struct callers *callers);

/* Adds those that every test gets. */
void callers_add_common(const struct callers *callers, struct environment *environment,
                        struct arena *arena);
/* Adds those that suit this test to its resolved environment, which must then be resolved again. */
void callers_add_fitting(struct callers *callers, struct test_scope *scope,
                         struct environment *environment, struct arena *arena);
/* What a test did not get. `hints` and `warnings` are those of its scope. */
struct omissions *callers_omissions(struct callers *callers, const Rrun__Start *start,
                                    const struct strings *hints, const struct strings *warnings);
