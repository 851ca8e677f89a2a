/* One call of rrun: its command, and all that the command line and the config files said. Nothing
 * changes it once it is open, and only cli/ sees it; settings.h hands the floors their parts. */
#pragma once

#include "controller/cli/config.h"
#include "controller/model/exit_codes.h"

enum {
    SHARED_OPTIONS_MAX = 128
};

struct call {
    const struct command *command;
    const struct command *const *commands; /* all of them, and then NULL; may be NULL */
    struct options options;
    struct options typed_lists; /* only the lists, with only what the command line put in them */
    void *own; /* the command's own options: `settings_size` zeroed bytes, as its table set them */
    struct strings operands;
    struct strings given;               /* the long names of the options that were typed */
    size_t sources[SHARED_OPTIONS_MAX]; /* where each value came from; see call_overrides() */
    struct config config;
    char **argv;
    char *cwd; /* absolute, and free of links */
    /* Below --home, or the XDG folders. Neither need exist yet. */
    char *state_dir;   /* what must be kept: history, logs */
    char *cache_dir;   /* what can be made again */
    char *consent_dir; /* `state_dir` as it would be without any config file */
    char *agent_path;  /* the rrun-agent beside this program */
};

enum {
    COMMAND_FAILED = -1,
    COMMAND_MISUSED = -2
};
/* Sets the error, and gives COMMAND_MISUSED. */
#define misused(err, ...) (error_format(err, 0, __VA_ARGS__), COMMAND_MISUSED)

/* commands/NAME.c defines `const struct command command_NAME`, and the build lists it. */
struct command {
    const char *name;
    const char *usage;   /* what follows the name; several forms go on several lines */
    const char *summary; /* one line, with no full stop */
    const char *details; /* for --help, or NULL */
    enum {
        TOPIC_RUN,
        TOPIC_DEBUG,
        TOPIC_HISTORY,
        TOPIC_LAB,
        TOPIC_SETUP,
        TOPIC_HIDDEN
    } topic;
    unsigned groups;                /* of the shared options; FOR_ANY goes without saying */
    const struct setting *settings; /* its own options, or NULL; they need no tags */
    size_t settings_size;
    /* Rewrites the command line before it is parsed. May be NULL. */
    void (*adapt_words)(char **words, struct strings *out);
    /* It ends as a program did: options stop at the first operand if `takes_program`, and misuse
     * gives 125 instead of 2 if `ends_as_program`. */
    bool takes_program, ends_as_program;
    /* Gives the exit status, or one of the values above with `err` set, which main() prints.
     * COMMAND_FAILED exits with 125. */
    int (*run)(const struct call *call, struct error *err);
};

/* Settles the options: a flag beats a variable, which beats a config file. */
int call_open(struct call *call, const struct command *command, char **words, bool *ret_wants_help,
              struct error *err);
void call_close(struct call *call);
/* Whether the option with this long name is on the command line. */
bool call_typed(const struct call *call, const char *option);
/* Whether this shared option was set by a flag, by a variable or in a file stronger than `file`. */
bool call_overrides(const struct call *call, const char *option, const struct config_file *file);
/* Whether the hosts were typed, and do not just come from a config file or a variable. */
bool call_names_hosts(const struct call *call);
/* For a command that takes only hosts. */
int call_refuse_operands(const struct call *call, struct error *err);
