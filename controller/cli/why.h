/* What `rrun why` and `rrun test --why` share. */
#pragma once

#include "controller/cli/call.h"
#include "controller/debug/why/why.h"
#include "controller/suite/suite.h"

/* As why_sources.find_runner, for a context that begins with a pointer to the call. */
int why_find_runner(void *context, const char *host, struct recorded *ret, struct error *err);
/* As suite_settings.explain, with the call for a context. What goes wrong is only a notice. */
void call_explain_suite(const struct suite_aftermath *aftermath, const void *context);
