#include "controller/cli/launched.h"

#include "base/path.h"
#include "controller/cli/call.h"
#include "controller/model/wrappers.h"

#include <stdlib.h>

/* Options that the test takes over, and those that a suite has no use for. */
static const char *const settled[] = { "env",        "send",     "timeout",     "gpus",
                                       "exclusive",  "require",  "inherit-env", "no-stdin",
                                       "discard",    "priority", "no-evidence", "codesign_identity",
                                       "gpu-memory", NULL };

/* The launcher's place in `words`, or NULL. */
static const char *const *find_launcher(const char *const *words)
{
    const char *const *at = words;
    while (at && *at && !string_is(path_name(*at), "rrun"))
        at++;
    if (!at || !*at)
        return NULL;
    auto_unwrapped struct unwrapped command;
    wrappers_remove(words, &command);
    return command.words.items[command.programs.items[command.programs.count - 1]] == *at ? at
                                                                                          : NULL;
}

/* Gives NULL if `word` names a command, which makes the test one of rrun itself. */
static const struct command *find_run_command(const struct call *call, const char *word)
{
    const struct command *found = NULL;
    for (const struct command *const *command = call->commands; *command; command++) {
        if (string_is((*command)->name, word) || string_is(word, "help"))
            return NULL;
        found = (*command)->name ? found : *command;
    }
    return found;
}

static bool sets_variable(const char *const *environment, const char *name)
{
    list_each(variable, environment) {
        const char *rest = string_after(*variable, name);
        if (rest && *rest == '=')
            return true;
    }
    return false;
}

/* An `env` in the launcher's place has the same precedence as its -e had. */
static void add_variables(const struct test *test, const struct strings *given,
                          const struct strings *env, struct strings *words)
{
    size_t count = words->count;
    array_each(variable, env) {
        bool has_value = strchr(*variable, '=') != NULL;
        if (!has_value &&
            (!getenv(*variable) || sets_variable(test->traits->environment, *variable) ||
             sets_variable(strings_list(given), *variable)))
            continue;
        if (words->count == count)
            strings_add(words, "env");
        strings_format(words, "%s%s%s", *variable, has_value ? "" : "=",
                       has_value ? "" : getenv(*variable));
    }
}

static const struct test_traits *add_traits(struct catalog *catalog, const struct test *test,
                                            const struct options *options)
{
    struct test_traits *traits = arena_copy(&catalog->arena, test->traits, sizeof *traits);
    if (options->timeout_ms && (!traits->timeout_ms || options->timeout_ms < traits->timeout_ms)) {
        traits->has_timeout = true;
        traits->timeout_is_default = false;
        traits->timeout_ms = options->timeout_ms;
    }
    if (options->gpus >= 0) {
        traits->has_gpus = true;
        traits->gpus = (uint32_t)options->gpus;
    }
    if (options->gpu_memory_bytes)
        traits->gpu_memory_bytes = options->gpu_memory_bytes;
    traits->exclusive |= options->exclusive;
    array_each(expression, &options->require)
        traits->required = traits->required ? arena_format(&catalog->arena, "%s && (%s)",
                                                           traits->required, *expression)
                                            : arena_format(&catalog->arena, "(%s)", *expression);
    auto_strings struct strings send = { 0 };
    list_each(path, traits->send)
        strings_add(&send, *path);
    array_each(path, &options->send) {
        auto_free char *absolute = path_join(test->cwd, *path);
        strings_add(&send, absolute);
    }
    traits->send = catalog_keep_list(catalog, &send);
    return traits;
}

static void warn_of_the_rest(struct catalog *catalog, const struct call *call,
                             const struct strings *given)
{
    array_each(name, given) {
        struct error unused;
        const struct setting *shared = settings_find(shared_options, 0, *name, "", &unused);
        if (string_among(*name, settled) ||
            (shared && (!(shared->tags & FOR_JOBS) || call_typed(call, *name))))
            continue;
        auto_free char *warning =
            xformat("tests run without the --%s of the rrun in their commands; %s", *name,
                    shared ? "give it to 'rrun test'" : "a suite has no such option");
        strings_add_new(&catalog->warnings, warning);
    }
}

static int read_launcher(const struct command *run, const char *const *words,
                         struct options *options, struct command_line *line, struct error *err)
{
    auto_strings struct strings adapted = { 0 };
    run->adapt_words((char **)words, &adapted);
    if (settings_parse(shared_options, options, (char **)strings_list(&adapted), line, err) < 0)
        return -1;
    array_each(expression, &options->require)
        if (expression_evaluate(*expression, NULL, err) < 0)
            return -1;
    return 0;
}

/* A command line that the launcher would refuse stays as it is, and so fails in the same words. */
void launched_unwrap(struct catalog *catalog, struct test *test, const void *call)
{
    const char *const *launcher = find_launcher(test->argv);
    const struct command *run = launcher ? find_run_command(call, launcher[1]) : NULL;
    if (!run)
        return;
    struct options options;
    options_init(&options);
    auto_free void *own = xalloc(run->settings_size);
    struct command_line line = { run->groups | FOR_ANY, run->settings, own,
                                 .stop_at_operand = true };
    struct error unused;
    if (read_launcher(run, launcher + 1, &options, &line, &unused) == 0 && line.operands.count &&
        !line.wants_help) {
        auto_strings struct strings wrappers = { 0 }, words = { 0 };
        for (const char *const *word = test->argv; word < launcher; word++)
            strings_add(&wrappers, *word);
        strings_add_all(&words, &wrappers);
        add_variables(test, &wrappers, &options.env, &words);
        strings_add_all(&words, &line.operands);
        test->argv = catalog_keep_list(catalog, &words);
        test->traits = add_traits(catalog, test, &options);
        warn_of_the_rest(catalog, call, &line.given);
    }
    strings_clear(&line.operands);
    strings_clear(&line.given);
    settings_clear(run->settings, own);
    settings_clear(shared_options, &options);
}
