/* rrun.conf: the nearest in or above the working folder, then the user's, then the system's. */
#pragma once

#include "controller/cli/options.h"

struct config_file {
    char *path, *folder;
    bool trusted; /* false for one found in a checkout, until `rrun trust` */
};

struct config_default {
    const struct setting *setting;
    char *value;
    const struct config_file *file;
    unsigned line;
};

/* A [host NAME], [pool NAME] or [profile NAME]. */
struct config_section {
    const char *kind;
    char *name;
    const struct config_file *file;
    unsigned line;
    char *address;        /* of a host */
    struct login login;   /* of a host */
    int sandbox;          /* of a host: a level's rank, or -1 */
    struct strings items; /* a pool's hosts, or a profile's NAME=VALUE */
};

struct config {
    const struct command *const *commands; /* set before loading, for errors; may be NULL */
    struct config_file files[3];           /* the strongest first */
    size_t file_count;
    ARRAY(struct config_default) defaults;
    ARRAY(struct config_section) sections;
    ARRAY(struct profile) profiles; /* the strongest of each name; they borrow from `sections` */
};

/* With a `named` file, that one takes the checkout's place, and is trusted. */
int config_load(struct config *config, const char *named, const char *cwd, const char *state_dir,
                struct error *err);
void config_clear(struct config *config);
/* If there is none, the error names the nearest. `err` may be NULL. */
const struct config_section *config_find(const struct config *config, const char *kind,
                                         const char *name, struct error *err);
/* Where the user's own file is, or would be. NULL without a home folder. */
char *config_user_path(void);
/* The file in or above `cwd`, or NULL. */
char *config_find_nearest(const char *cwd);

/* Fails, saying how to consent, unless the file is trusted. `deed` reads "run a local command". */
int config_require_trust(const struct config_file *file, unsigned line, const char *deed,
                         struct error *err);
/* Whether the absolute path, links followed, lies in the file's folder. */
bool config_holds_path(const struct config_file *file, const char *path);
/* What a variable names is sent to the runner, so a NAME=VALUE that leads out of the checkout needs
 * consent. */
int config_check_variable(const struct config_file *file, unsigned line, const char *assignment,
                          const char *cwd, struct error *err);
/* Records consent to the file as it is now. */
int config_trust(const char *path, const char *state_dir, struct error *err);
