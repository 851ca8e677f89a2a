/* rrun PROGRAM: one program, as if it ran here. */
#include "base/path.h"
#include "controller/cli/program.h"
#include "controller/model/wrappers.h"
#include "controller/program/world.h"

#include <stdlib.h>

struct run_options {
    bool terminal, no_stdin;
    char *execdir, *codesign_identity;
    struct strings prepend_env;
};

static const struct setting settings[] = {
    { "terminal", 't', SETTING_SWITCH, offsetof(struct run_options, terminal), NULL,
      "Give the program a terminal, as for gdb" },
    { "no-stdin", 'n', SETTING_SWITCH, offsetof(struct run_options, no_stdin), NULL,
      "Read nothing from stdin" },
    { "execdir", 0, SETTING_TEXT, offsetof(struct run_options, execdir), "DIR",
      "Run in this folder, as libc++'s executor does" },
    { "prepend_env", 0, SETTING_LIST, offsetof(struct run_options, prepend_env), "NAME=VALUE",
      "Put VALUE before a search path's entries" },
    { "codesign_identity", 0, SETTING_TEXT, offsetof(struct run_options, codesign_identity), "NAME",
      "libc++ may pass an empty one" },
    { 0 },
};

/* libc++ lets any number of values, even none, follow --env and --prepend_env. Its command lines
 * are known by an --execdir and a closing "--". */
static void spread_values(char **words, struct strings *out)
{
    bool has_execdir = false;
    char **end = words;
    for (; *end && !string_is(*end, "--"); end++)
        has_execdir |= string_is(*end, "--execdir") || string_after(*end, "--execdir=");
    for (const char *option = NULL; *words; words++) {
        bool applies = has_execdir && *end && words < end;
        if (applies && (string_is(*words, "--env") || string_is(*words, "--prepend_env"))) {
            option = *words;
            continue;
        }
        option = applies && **words != '-' && strchr(*words, '=') ? option : NULL;
        if (option)
            strings_add(out, option);
        strings_add(out, *words);
    }
}

static int prepend_variables(struct strings *env, const struct strings *texts, struct error *err)
{
    array_each(text, texts) {
        if (**text == '=' || !strchr(*text, '='))
            return error_set(err, 0, "--prepend_env needs NAME=VALUE, not '%s'", *text);
        auto_free char *name = xstrndup(*text, strcspn(*text, "="));
        const char *old = getenv(name);

        auto_free char *joined = xformat("%s%s%s", *text, old && *old ? ":" : "", old ? old : "");
        strings_add(env, joined);
    }
    return 0;
}

static int check_use(const struct call *call, const struct run_options *own, struct error *err)
{
    if (!call->operands.count)
        return error_set(err, 0,
                         "name a program to run, or a command\n'rrun --help' lists both forms");
    if (own->codesign_identity && *own->codesign_identity)
        return error_set(err, 0, "--codesign_identity is for macOS, and runners are Linux");
    /* Otherwise `rrun -H gpu test ./suite` would run test(1), and pass. */
    bool after_dashes = false;
    for (char **word = call->argv; *word && !string_is(*word, call->operands.items[0]); word++)
        after_dashes |= string_is(*word, "--");
    for (const struct command *const *command = call->commands;
         command && *command && !after_dashes; command++)
        if (string_is((*command)->name, call->operands.items[0]) &&
            (*command)->topic != TOPIC_HIDDEN)
            return error_set(err, 0,
                             "the command goes before the options: rrun %s [OPTIONS] ...\n"
                             "to run a program called %s, put -- before it",
                             (*command)->name, (*command)->name);
    return 0;
}

static int run(const struct call *call, struct error *err)
{
    const struct run_options *own = call->own;
    auto_strings struct strings env = { 0 };
    strings_add_all(&env, &call->options.env);
    if (check_use(call, own, err) < 0 || prepend_variables(&env, &own->prepend_env, err) < 0 ||
        world_check_alone(err) < 0)
        return COMMAND_MISUSED;
    if (own->terminal)
        program_pass_terminal_type(&env);
    auto_free char *cwd = own->execdir ? path_join(call->cwd, own->execdir) : NULL;
    auto_unwrapped struct unwrapped command;
    wrappers_remove(strings_list(&call->operands), &command);
    struct program program = {
        .wants_terminal = own->terminal,
        .is_launched = !own->terminal,
        .no_input = own->no_stdin,
        .request = { .words = strings_list(&call->operands),
                     .cwd = cwd,
                     .name =
                         command.words.items[command.programs.items[command.programs.count - 1]] }
    };
    return call_run_command(call, &program, &env, err);
}

const struct command command_run = {
    .usage = "[OPTIONS] [--] PROGRAM [ARG...]\nCOMMAND [OPTIONS] ...",
    .summary = "Run a test program on another machine's GPU, as if it ran here",
    .details = "rrun ends as the program did, by its code or its signal. 124 is a timeout, 125 "
               "rrun's own\n"
               "failure, 126 a program that cannot be executed, and 127 one that was not found.\n"
               "To run a program that has a command's name, put -- before it.",
    .groups = FOR_HOSTS | FOR_JOBS | FOR_JSON | FOR_REPORTS | FOR_PROGRAM,
    .settings = settings,
    .settings_size = sizeof(struct run_options),
    .adapt_words = spread_values,
    .takes_program = true,
    .ends_as_program = true,
    .run = run,
};
