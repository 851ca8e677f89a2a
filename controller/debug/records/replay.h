/* Turns a record back into a job, with what the call overrides. */
#pragma once

#include "controller/debug/records/recorded.h"
#include "controller/dispatch/dispatch.h"

struct replay_settings {
    struct plan_settings plan; /* also what the planner is made from */
    /* Only an option on the command line replaces what is recorded. */
    struct {
        bool timeout, memory, scratch, processes, on_pin_conflict, sandbox, net, allow_call, gpus,
            jit_cache;
        struct strings secrets; /* borrowed; the plan's others are from a config or RRUN_SECRET */
    } typed;
    enum replay_scope {
        CALL_OVERRIDES,     /* its variables and layers replace the recorded ones */
        CALL_FILLS_GAPS,    /* it gives only the values that were not recorded, such as secrets */
        CALL_GIVES_NOTHING, /* for a job that may be another user's */
    } scope;
};

/* The call's -e, --pin and their like replace the recorded variables of the same names, and the
 * limits that were typed replace the recorded ones. `notes`, which may be NULL, gets what cannot be
 * as it was, other than what replay_note_withheld() tells. */
Rrun__Start *replay_start(const struct replay_settings *settings, const struct planner *planner,
                          const struct recorded *job, struct strings *notes, struct arena *arena);
/* The same for a job that is made of parts of two. */
Rrun__Start *replay_start_mixed(const struct replay_settings *settings,
                                const struct planner *planner, const Rrun__Start *mixed,
                                const struct recorded *const jobs[2], struct arena *arena);
/* A secret that was not typed goes only where the user has sent it before: to their own jobs that
 * had it. This adds a note for each other one. `other` is a mixture's second job, or NULL. */
void replay_note_withheld(const struct replay_settings *settings, const struct recorded *job,
                          const struct recorded *other, struct strings *notes);
/* Fails for a job that a suite handed its cases as it ran. As recorded, it would run none and pass.
 * With the arguments of one case's repro line, it runs that case. */
int replay_check_has_cases(const struct recorded *job, struct error *err);
/* `words` replace the job's arguments, all but the first of each. */
void replay_set_arguments(Rrun__Start *start, const struct strings *words, struct arena *arena);
/* The runner's shell runs `script`, which finds a tool, with the job's command from its word
 * `first` on as "$@". Crashes are then left to that tool. */
void replay_wrap(Rrun__Start *start, const char *script, size_t first, struct arena *arena);
/* One runner's record is no reason to trust the job on another: there it gets the isolation that
 * the call asks for. */
void replay_confine(const struct replay_settings *settings, Rrun__Start *start,
                    struct strings *notes);
/* A copy that may be changed. It has no limit if the job has none. */
Rrun__Limits *replay_copy_limits(const Rrun__Start *start, struct arena *arena) NEVER_NULL;
/* Puts the variable in place of any of its name. The old list is left as it was. */
void replay_set_variable(Rrun__Start *start, Rrun__Variable *variable, struct arena *arena);
/* A copy of the job with each "NAME=VALUE" set, and each "NAME" unset. */
Rrun__Start *replay_vary(const Rrun__Start *start, const struct strings *vary, struct arena *arena);
void replay_drop_variable(Rrun__Start *start, const char *name, struct arena *arena);

/* A job that is ready to be run again. Its owner releases the inputs. */
struct replay {
    Rrun__Start *start;
    struct inputs *inputs;
    struct placement placement;
};

/* As many devices as the job held, as exclusively. */
struct placement replay_placement(const struct replay_settings *settings,
                                  const struct recorded *job);
/* The same, on its runner, and on its device if it held just one. */
struct placement replay_own_place(const struct replay_settings *settings,
                                  const struct recorded *job);
/* Whether the job would have less isolation than `usual` has. */
bool replay_is_looser(const Rrun__Start *start, const Rrun__Start *usual);
