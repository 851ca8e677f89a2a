#include "controller/plan/omissions.h"

#include "base/loop.h"
#include "controller/files/find/places.h"
#include "controller/plan/search_paths.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    NAMED_MAX = 8,
    SEARCHED_MAX_BYTES = 32 * 1024 * 1024 /* over all the files of a test */
};

struct omissions {
    struct own_variables lacked;
    struct own_variables shortened; /* search paths, which lost their entries outside the roots */
    struct words *names;
    bool inherit_env;
    struct buffer arguments;
    struct strings hints, warnings;
};

struct omissions *omissions_new(const struct own_variables *own, struct words *names,
                                bool inherit_env, const Rrun__Start *start,
                                const struct strings *hints, const struct strings *warnings)
{
    struct omissions *omissions = xalloc(sizeof *omissions);
    *omissions = (struct omissions){ .names = names, .inherit_env = inherit_env };
    struct environment passed = { .variables = { .items = start->environment,
                                                 .count = start->n_environment } };
    array_each(variable, &own->list) {
        const Rrun__Variable *got = environment_find(&passed, variable->name);
        if (variable->kind == VARIABLE_SEARCH_PATH) {
            if (!got || got->layer == RRUN__VARIABLE__LAYER__CALLER)
                array_push(&omissions->shortened.list, *variable);
        } else if (!got && variable->kind != VARIABLE_LOGIN && variable->kind != VARIABLE_DEVICES &&
                   !variable_is_preference(variable->name)) {
            array_push(&omissions->lacked.list, *variable);
        }
    }
    for (size_t i = 1; i < start->n_arguments; i++)
        buffer_format(&omissions->arguments, "%s\n", text_of(start->arguments[i]));
    strings_add_all(&omissions->hints, hints);
    strings_add_all(&omissions->warnings, warnings);
    return omissions;
}

void omissions_free(void *context)
{
    struct omissions *omissions = context;
    free(omissions->lacked.list.items);
    free(omissions->shortened.list.items);
    buffer_clear(&omissions->arguments);
    strings_clear(&omissions->hints);
    strings_clear(&omissions->warnings);
    free(omissions);
}

static void find_mentioned(const struct omissions *omissions, const struct mentions *mentions,
                           const struct tree *tree, const struct buffer *output,
                           struct strings *found)
{
    words_find(omissions->names, &omissions->arguments, found);
    words_find(omissions->names, output, found);
    size_t room_bytes = SEARCHED_MAX_BYTES;
    const struct strings *lists[] = { &mentions->programs, &mentions->named, &tree->libraries };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        array_each(path, lists[i])
            /* A shell or the C library mentions many variables that the test does not care for. */
            if (!place_is_system(*path) && !fence_hides(&tree->workspace->fence, *path))
                words_find_in_file(omissions->names, *path, &room_bytes, found);
}

static void name_variables(struct omissions *omissions, const struct strings *mentioned)
{
    auto_strings struct strings names = { 0 }, options = { 0 };
    array_each(own, &omissions->lacked.list) {
        bool is_mentioned = strings_contain(mentioned, own->name);
        if (own->kind == VARIABLE_FOLDER && (is_mentioned || omissions->inherit_env)) {
            if (folder_is_accounts(own->value))
                continue;
            strings_format(&omissions->hints,
                           "%s=%s was left out, as it is outside the roots; if the test needs it, "
                           "pass --root %s",
                           own->name, own->value, own->value);
        } else if (is_mentioned && names.count < NAMED_MAX) {
            strings_add(&names, own->name);
            strings_format(&options, "%s %s", own->kind == VARIABLE_CREDENTIAL ? "--secret" : "-e",
                           own->name);
        } else if (own->kind == VARIABLE_DEBUG_KEY && isdigit((unsigned char)*own->value)) {
            strings_format(&omissions->hints,
                           "%s was left out; if it is a debug key of Intel's driver, "
                           "set " DEBUG_KEYS_SWITCH "=1 too, or else pass -e %s",
                           own->name, own->name);
        }
    }
    auto_free char *list = strings_join(&names, ", "), *remedy = strings_join(&options, " ");
    if (names.count)
        strings_format(&omissions->hints,
                       "the test mentions %s, which you have set and it did not get; pass %s", list,
                       remedy);
}

void omissions_name(void *context, const struct mentions *mentions, const struct tree *tree,
                    const struct buffer *output, struct strings *notes)
{
    loop_expect_off("guessing which variables a test missed");
    struct omissions *omissions = context;
    auto_strings struct strings mentioned = { 0 };
    if (omissions->lacked.list.count && !omissions->inherit_env)
        find_mentioned(omissions, mentions, tree, output, &mentioned);
    name_variables(omissions, &mentioned);
    array_each(own, &omissions->shortened.list)
        search_path_name_missed(own->name, own->value, tree, mentions->cwd, buffer_text(output),
                                &omissions->hints);
    array_each(hint, &omissions->hints)
        if (!strings_contain(&omissions->warnings, *hint))
            strings_add_new(notes, *hint);
}
