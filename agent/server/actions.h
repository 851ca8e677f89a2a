/* What a LabRequest changes, and who may ask for that. */
#pragma once

#include "agent/server/runner.h"

/* Fails with the reason for a refusal. A REVOKE is only judged here: its list is trust.h's. */
int actions_carry_out(const struct runner *runner, const struct peer *peer,
                      const Rrun__LabRequest *request, struct error *err);
