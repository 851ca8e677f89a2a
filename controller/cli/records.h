/* What the debugging commands share: finding a job's record among the call's hosts, and the
 * settings with which that job runs again. The caller clears each `struct recorded` either way. */
#pragma once

#include "controller/cli/call.h"
#include "controller/debug/records/replay.h"

/* Looks the host up, and asks it nothing yet. */
int call_find_runner(const struct call *call, const char *host, struct recorded *ret,
                     struct error *err);
/* Also asks the runner about itself. */
int call_open_runner(const struct call *call, const char *host, struct recorded *ret,
                     struct error *err);
/* `text` is JOB@HOST, or JOB, for which the call's hosts are asked in turn. The error's code is
 * ENOENT if every host answered that it has no such record. */
int call_open_job(const struct call *call, const char *text, struct recorded *ret,
                  struct error *err);

/* Fails for an option that cannot apply to a recorded job. */
int call_check_replay(const struct call *call, struct error *err);
/* As call_plan_settings() and call_pool_settings(), without the config's defaults that would change
 * the job. */
int call_replay_settings(const struct call *call, struct replay_settings *ret,
                         struct pool_settings *ret_pool, struct error *err);
