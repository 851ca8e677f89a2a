/* The layers of a test's environment, and pins. The controller settles its rows with these rules,
 * and the agent then adds the runner's. Nothing here has a side effect. */
#pragma once

#include "proto/message.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* Without it, Intel's driver ignores most of its keys. */
#define DEBUG_KEYS_SWITCH "NEOReadDebugKeys"

/* A job that needs this gets RRUN_VARIABLES; see agent/jobs/roles.h. */
#define ABILITY_ROLES "variable-roles"

/* Globs for the names that GPU drivers and runtimes read. Ends with NULL. */
extern const char *const gpu_variables[];

/* Borrows its variables. */
struct environment {
    ARRAY(Rrun__Variable *) variables;
};

/* A NULL `value` unsets the name. The variable and copies of its strings live in `arena`. */
Rrun__Variable *variable_new(struct arena *arena, const char *name, const char *value,
                             Rrun__Variable__Layer layer, const char *origin);
bool variable_name_is_valid(const char *name);
bool variable_is_search_path(const char *name);
/* Adds the other names of the same setting: those that a driver prefers to this one, and those that
 * it prefers this one to. */
void variable_find_rivals(const char *name, struct strings *above, struct strings *below);

/* Leaves one variable for each name, sorted by name. Unset ones stay, so that they still count
 * when further layers are added. Fails only for a pin conflict that `policy` does not settle. */
int environment_resolve(struct environment *environment, Rrun__OnPinConflict policy,
                        struct arena *arena, struct error *err);

/* These are for a resolved environment. The first also finds a variable that unsets its name. */
const Rrun__Variable *environment_find(const struct environment *environment, const char *name);
/* NULL if the name is not set. */
const char *environment_get(const struct environment *environment, const char *name);
/* Names settings that will not do what they seem to. */
void environment_find_traps(const struct environment *environment, struct strings *warnings);
bool environment_has_driver_keys(const struct environment *environment);

/* Intel's debug keys, such as UseBindlessMode, are the only CamelCase variables in common use. */
bool variable_is_driver_key(const char *name);
/* The few keys that need no DEBUG_KEYS_SWITCH. */
bool variable_is_release_key(const char *name);
void environment_clear(struct environment *environment);
#define auto_environment __attribute__((cleanup(environment_clear)))
