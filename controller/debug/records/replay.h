/* Turns a record back into a job, with what the call overrides. */
#pragma once

#include "controller/cli/call.h"
#include "controller/cli/settings.h"
#include "controller/debug/records/recorded.h"
#include "controller/dispatch/dispatch.h"

/* Fails for an option that cannot apply to a recorded job, and drops the config's defaults that
 * would change it. It comes before call_new_planner(). */
int replay_settle_options(struct call *call, struct error *err);

/* Makes these the call's hosts. The list ends with NULL. */
void replay_use_hosts(struct call *call, const char *const *hosts);

/* The call's -e, --pin and their like replace the recorded variables of the same names, and the
 * limits that were typed replace the recorded ones. `notes`, which may be NULL, gets what cannot be
 * as it was. */
Rrun__Start *replay_start(const struct call *call, const struct planner *planner,
                          const Rrun__Start *recorded, struct strings *notes, struct arena *arena);
/* One runner's record is no reason to trust the job on another: there it gets the isolation that
 * the call asks for. */
void replay_confine(const struct call *call, Rrun__Start *start, struct strings *notes);
/* Puts the variable in place of any of its name. The old list is left as it was. */
void replay_set_variable(Rrun__Start *start, Rrun__Variable *variable, struct arena *arena);
void replay_drop_variable(Rrun__Start *start, const char *name, struct arena *arena);

/* As many devices as the job held, as exclusively. */
struct placement replay_placement(const struct call *call, const struct recorded *job);
