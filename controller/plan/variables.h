/* The variables that a call gives every test: -e, --secret, pins and profiles. */
#pragma once

#include "controller/plan/settings.h"
#include "proto/environment.h"

int variables_of_call(const struct plan_settings *settings, struct environment *ret,
                      struct arena *arena, struct error *err);
/* Adds "NAME=VALUE", or unsets "NAME". */
void variables_add(struct environment *environment, const char *text, Rrun__Variable__Layer layer,
                   const char *origin, struct arena *arena);
