/* From a command as somebody wrote it to what a runner needs: the program behind its wrappers, its
 * variables and its files. */
#pragma once

#include "controller/files/find/inputs.h"
#include "controller/plan/layers.h"

/* Borrows everything. Lists end with NULL, and may be NULL. */
struct plan_request {
    const char *name; /* for people */
    const char *const *words;
    const char *const *plain_words; /* follow `words`, and name no file */
    const char *cwd;                /* absolute; NULL for the caller's */
    const char *const *env;         /* the test's own: "NAME=VALUE", or "NAME" to unset it */
    const char *env_origin;         /* "tests.jsonl:3" */
    const char *const *vary;        /* "NAME=VALUE", or "NAME" to unset it */
    const char *python_folder;      /* is added to the end of PYTHONPATH, whoever sets that */
    const char *const *send, *const *earlier; /* see inputs_request */
    uint64_t timeout_ms;                      /* 0 leaves it to --timeout */
    unsigned gpus;     /* how many it will hold, or 0 if the runner decides */
    const char *needs; /* an ability that the agent must have, or NULL */
    bool has_input, merge_output;
    bool is_unwatched; /* as with --no-evidence */
    const Rrun__Resize *terminal;
    /* As in Start. These two must outlive the plan. */
    Rrun__Cases *cases;
    Rrun__Apart **apart;
    size_t apart_count;

    /* Instead of all the above: a job that is planned already. The dispatcher sets only its
     * placement and host name, and its tree from any `inputs`. Both must outlive the task. */
    const Rrun__Start *start;
    struct inputs *inputs;
};

struct plan {
    struct arena arena;
    Rrun__Start start;
    struct inputs *inputs;
    bool owns_inputs;
    /* If it could not be made: why, and PIN_CONFLICT, NOT_FOUND, NOT_EXECUTABLE or FAULT. */
    const char *error;
    Rrun__Exit__Outcome outcome;
    /* The planner's own. */
    struct callers *callers;
    struct strings hints, warnings;
    struct inputs_wait wait;
    loop_callback *on_made;
    void *context;
};

/* Reads the caller's variables, pins and profiles. An error is the user's misuse. Settings that
 * will not do what they seem to are warned of, once each. */
struct planner *planner_new(const struct plan_settings *settings, struct error *err);
struct workspace *planner_workspace(const struct planner *planner);
struct call_layers *planner_layers(const struct planner *planner);
/* The variables that the call gives every test (the caller's, -e and pins), not yet resolved. */
const struct environment *planner_environment(const struct planner *planner);
/* Forgets what it has seen of files, after a runner found that one had changed. */
void planner_refresh(struct planner *planner);
/* Waits for files that are still being written, so it is not for a running loop. */
void planner_free(struct planner *planner);

/* Fails for a pin conflict that --on-pin-conflict does not settle. It reads no file, so a whole
 * suite can be checked before it runs. */
int plan_check_pins(struct planner *planner, const struct plan_request *request, struct error *err);
/* Gives true if the plan is made, or has failed, which is always so for a test whose files are
 * known and before the loop runs. Otherwise another thread is finding the files, and `on_made`
 * follows unless the plan is cleared first; until then the plan must not move. It does not wait for
 * their hashing. The request is needed only during the call. The caller clears the plan in every
 * case. */
bool plan_begin(struct planner *planner, const struct plan_request *request, struct plan *ret,
                loop_callback *on_made, void *context);
/* What the job lacked of the caller's environment, or NULL. The caller frees it, before the planner
 * is freed. */
struct omissions *plan_omissions(const struct plan *plan);
void plan_clear(struct plan *plan);
