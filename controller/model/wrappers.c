#include "controller/model/wrappers.h"

#include "base/path.h"

#include <stdlib.h>

/* A wrapper that is not listed still works, since an argument that names a program is sent with its
 * libraries. Only an `env` behind it goes unseen. */
static const struct wrapper {
    const char *glob;
    const char *options_with_value[7];
    unsigned operands; /* between its options and the program */
} wrappers[] = {
    { "not" },
    { "not-[0-9]*" },
    { "nohup" },
    { "setsid" },
    { "valgrind" },
    { "timeout", { "-k", "-s", "--kill-after", "--signal" }, 1 },
    { "nice", { "-n", "--adjustment" } },
    { "ionice", { "-c", "-n", "--class", "--classdata" } },
    { "stdbuf", { "-i", "-o", "-e", "--input", "--output", "--error" } },
    { "time", { "-f", "-o", "--format", "--output" } },
    { "taskset", { NULL }, 1 },
};

/* These would act on a wrapper too if they were set before it. */
static const char *const loader_settings[] = { "LD_PRELOAD=*", "LD_AUDIT=*", "LD_DEBUG*",
                                               "LD_TRACE*", NULL };

static const struct wrapper *find_wrapper(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (string_matches_any(path_name(word), (const char *[]){ wrappers[i].glob, NULL }))
            return &wrappers[i];
    return NULL;
}

static const char *const *skip_wrapper(const struct wrapper *wrapper, const char *const *words)
{
    for (words++; *words && **words == '-' && !string_is(words[-1], "--"); words++)
        if (string_among(*words, wrapper->options_with_value) && words[1])
            words++;
    for (unsigned i = 0; i < wrapper->operands && *words; i++)
        words++;
    return words;
}

/* The value of an option spelled -uX, -u X, --unset=X or --unset X. Moves `*at` to its
 * last word. */
static const char *option_value(const char *const **at, const char *letter, const char *name)
{
    const char *word = **at, *rest;
    if (string_is(word, letter) || string_is(word, name))
        return (*at)[1] ? *++*at : NULL;
    if ((rest = string_after(word, name)))
        return *rest == '=' ? rest + 1 : NULL;
    return string_after(word, letter);
}

/* Gives what follows the options, or NULL if one of them is not understood. */
static const char *const *take_env_options(const char *const *at, struct unwrapped *command)
{
    for (const char *value; *at && **at == '-'; at++) {
        if (string_is(*at, "--"))
            return at + 1;
        if (string_among(*at, (const char *[]){ "-", "-i", "--ignore-environment", NULL }))
            array_push(&command->changes, "");
        else if ((value = option_value(&at, "-u", "--unset")) && *value && !strchr(value, '='))
            array_push(&command->changes, value);
        else if (!value && !command->words.count && !command->folder &&
                 (value = option_value(&at, "-C", "--chdir")))
            command->folder = value;
        else
            return NULL;
    }
    return at;
}

static void add_program(struct unwrapped *command, const char *word)
{
    array_push(&command->programs, command->words.count);
    array_push(&command->words, word);
}

/* Gives the command that this `env` runs, or NULL if `env` must be left to do its own work. */
static const char *const *take_env(const char *const *words, struct unwrapped *command)
{
    struct unwrapped before = *command;
    const char *const *at = take_env_options(words + 1, command);
    if (!at) {
        command->changes.count = before.changes.count;
        command->folder = before.folder;
        return NULL;
    }
    for (; *at && strchr(*at, '=') && **at != '='; at++) {
        if (!before.words.count || !string_matches_any(*at, loader_settings)) {
            array_push(&command->changes, *at);
            continue;
        }
        if (command->words.count == before.words.count)
            add_program(command, words[0]);
        array_push(&command->words, *at);
    }
    if (!*at && command->words.count == before.words.count)
        add_program(command, words[0]); /* it prints the environment */
    return at;
}

/* `cmake -E env` itself stays, since it turns a crash into exit code 1, and WILL_FAIL may count on
 * that. Gives the command that it runs, or NULL if this is something else. */
static const char *const *take_cmake_env(const char *const *words, struct unwrapped *command)
{
    if (!string_is(path_name(words[0]), "cmake") || !string_is(words[1], "-E") ||
        !string_is(words[2], "env"))
        return NULL;
    const char *const *end = words + 3;
    while (*end && (string_after(*end, "--unset=")
                        ? (*end)[strlen("--unset=")]
                        : **end != '-' && **end != '=' && strchr(*end, '=') != NULL))
        end++;
    if (!*end || (**end == '-' && !string_is(*end, "--")))
        return NULL;
    add_program(command, words[0]);
    array_push(&command->words, words[1]);
    array_push(&command->words, words[2]);
    for (words += 3; words < end; words++) {
        if (string_matches_any(*words, loader_settings))
            array_push(&command->words, *words);
        else
            array_push(&command->changes, **words == '-' ? *words + strlen("--unset=") : *words);
    }
    if (string_is(*end, "--"))
        array_push(&command->words, *end++);
    return end;
}

void wrappers_remove(const char *const *words, struct unwrapped *ret)
{
    *ret = (struct unwrapped){ 0 };
    while (*words) {
        const char *const *next =
            string_among(*words, (const char *[]){ "env", "/usr/bin/env", "/bin/env", NULL })
                ? take_env(words, ret)
                : take_cmake_env(words, ret);
        if (next) {
            words = next;
            continue;
        }
        const struct wrapper *wrapper = find_wrapper(*words);
        next = wrapper ? skip_wrapper(wrapper, words) : NULL;
        add_program(ret, *words++);
        for (; *words && words != next; words++)
            array_push(&ret->words, *words);
    }
}

void unwrapped_clear(struct unwrapped *command)
{
    free(command->words.items);
    free(command->programs.items);
    free(command->changes.items);
}
