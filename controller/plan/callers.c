#include "controller/plan/callers.h"

#include "base/path.h"
#include "controller/plan/omissions.h"
#include "controller/plan/search_paths.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

/* A variable that only some tests get. */
struct candidate {
    struct own_variable own;
    bool is_fitted; /* to the tests of callers.place */
    char *value;
};

struct callers {
    const struct plan_settings *settings;
    struct arena arena;
    struct own_variables variables;
    const char *path; /* the value of PATH */
    bool has_home;
    ARRAY(struct candidate) candidates;
    bool needs_roots; /* some candidate names a folder that is not the system's */
    /* The last test's working folder and its program's folder, or NULL if it was not plain. Most
     * tests of a suite share them, and so are spared the search for their roots. */
    char *place;
    struct path_set compiled; /* see search_path_is_plain() */
    struct words *names;      /* made when a test first fails */
};

static bool is_common(const struct callers *callers, const struct own_variable *own)
{
    bool is_of_this_machine = own->kind == VARIABLE_FOLDER || own->kind == VARIABLE_DEVICES ||
                              own->kind == VARIABLE_LOGIN || string_after(own->name, "XDG_");
    return own->kind == VARIABLE_SETTING || (callers->settings->inherit_env && !is_of_this_machine);
}

struct callers *callers_new(const struct plan_settings *settings)
{
    struct callers *callers = xalloc(sizeof *callers);
    *callers = (struct callers){ .settings = settings, .path = "" };
    bool reads_debug_keys = getenv(DEBUG_KEYS_SWITCH) != NULL;
    for (char **entry = environ; *entry; entry++) {
        char *name = arena_strdup(&callers->arena, *entry), *equals = strchr(name, '=');
        if (!equals || equals == name)
            continue;
        *equals = 0;
        struct own_variable own = { name, equals + 1, variable_kind(name, equals + 1) };
        if (own.kind == VARIABLE_DEBUG_KEY && reads_debug_keys)
            own.kind = VARIABLE_SETTING;
        if (string_is(name, "PATH"))
            callers->path = own.value;
        callers->has_home |= string_is(name, "HOME");
        array_push(&callers->variables.list, own);
        if (own.kind == VARIABLE_OTHER || own.kind == VARIABLE_LOGIN ||
            own.kind == VARIABLE_CREDENTIAL || is_common(callers, &own))
            continue;
        array_push(&callers->candidates, ((struct candidate){ own }));
        callers->needs_roots |= own.kind == VARIABLE_FOLDER || (own.kind == VARIABLE_SEARCH_PATH &&
                                                                search_path_has_own(own.value));
    }
    return callers;
}

void callers_free(struct callers *callers)
{
    if (!callers)
        return;
    words_free(callers->names);
    array_each(candidate, &callers->candidates)
        free(candidate->value);
    free(callers->candidates.items);
    free(callers->place);
    path_set_clear(&callers->compiled);
    free(callers->variables.list.items);
    arena_clear(&callers->arena);
    free(callers);
}

static Rrun__Variable *add(const struct callers *callers, struct environment *environment,
                           const char *name, const char *value, struct arena *arena)
{
    Rrun__Variable *variable =
        callers->settings->inherit_env
            ? variable_new(arena, name, value, RRUN__VARIABLE__LAYER__OPTION, "--inherit-env")
            : variable_new(arena, name, value, RRUN__VARIABLE__LAYER__CALLER, "your environment");
    array_push(&environment->variables, variable);
    return variable;
}

void callers_add_common(const struct callers *callers, struct environment *environment,
                        struct arena *arena)
{
    array_each(own, &callers->variables.list)
        if (is_common(callers, own))
            add(callers, environment, own->name, own->value, arena)->unrecorded =
                own->kind != VARIABLE_SETTING && own->kind != VARIABLE_SEARCH_PATH;
    /* Some tools clear HOME unasked, so its absence must not conflict with a pin. */
    if (callers->settings->inherit_env && !callers->has_home)
        add(callers, environment, "HOME", NULL, arena)->layer = RRUN__VARIABLE__LAYER__CALLER;
}

/* Whether a list such as "0", "1.1" chooses only among the first `count` devices. */
static bool is_within(const struct strings *indexes, unsigned count)
{
    array_each(index, indexes)
        if (!isdigit((unsigned char)**index) || (*index)[strspn(*index, "0123456789.")] ||
            strtoul(*index, NULL, 10) >= count)
            return false;
    return true;
}

static bool fit_devices(const struct callers *callers, const struct own_variable *own,
                        const struct test_scope *scope)
{
    auto_strings struct strings indexes = { 0 };
    if (!string_is(own->value, "-1"))
        strings_split(&indexes, own->value, ", ");
    /* Without namespaces no device is hidden, so an index would count those of other tests. */
    bool is_apart = callers->settings->files.has_mounts;
    /* What a shell or a batch job happens to hold must not take devices from a test. */
    bool is_asked = callers->settings->inherit_env;
    if ((is_apart || !indexes.count) && is_within(&indexes, scope->gpus) &&
        (is_asked || indexes.count >= scope->gpus))
        return true;
    /* One whole device does for another, but not for a part of one, or for several. */
    bool may_pass_falsely = strchr(own->value, '.') || (is_asked && indexes.count > scope->gpus);
    strings_format(may_pass_falsely ? scope->warnings : scope->hints,
                   "%s=%s was left out, as the test holds devices of its own, counted from 0; "
                   "choose them with --device or --gpus, or pass -e %s",
                   own->name, own->value, own->name);
    return false;
}

/* Gives the value that the test gets, or NULL. The caller frees it. */
static char *fit(const struct callers *callers, const struct own_variable *own,
                 const struct test_scope *scope, const struct environment *environment)
{
    bool fits = false;
    if (own->kind == VARIABLE_SEARCH_PATH)
        return search_path_fit(own->name, own->value, scope);
    if (own->kind == VARIABLE_FOLDER)
        fits = inputs_in_roots(scope->inputs, scope->command->cwd, strings_list(&scope->programs),
                               own->value) &&
               !folder_is_accounts(own->value);
    else if (own->kind == VARIABLE_DEVICES)
        fits = fit_devices(callers, own, scope);
    else if (own->kind == VARIABLE_DEBUG_KEY)
        fits = environment_get(environment, DEBUG_KEYS_SWITCH) != NULL;
    return fits ? xstrdup(own->value) : NULL;
}

/* Gives whether the test is plain. */
static bool move_to(struct callers *callers, const struct inputs_request *command)
{
    char *place = NULL;
    if (search_path_is_plain(command, &callers->compiled)) {
        auto_free char *folder = path_parent(command->programs[0]);
        place = xformat("%zu %s %s", strlen(command->cwd), command->cwd, folder);
    }
    array_each(candidate, &callers->candidates)
        candidate->is_fitted &= string_is(place, callers->place);
    free(callers->place);
    callers->place = place;
    return place != NULL;
}

void callers_add_fitting(struct callers *callers, struct test_scope *scope,
                         struct environment *environment, struct arena *arena)
{
    if (callers->needs_roots && !move_to(callers, scope->command) &&
        !environment_find(environment, "PATH") && !layers_system(&scope->command->layers))
        search_path_find_started(callers->path, scope);
    array_each(candidate, &callers->candidates) {
        const struct own_variable *own = &candidate->own;
        /* A later row stands, but what --inherit-env passes can conflict with a pin. */
        const Rrun__Variable *later = environment_find(environment, own->name);
        if (later && (later->layer < RRUN__VARIABLE__LAYER__PIN || !callers->settings->inherit_env))
            continue;
        if (!candidate->is_fitted) {
            free(candidate->value);
            candidate->value = fit(callers, own, scope, environment);
            candidate->is_fitted =
                own->kind == VARIABLE_FOLDER || own->kind == VARIABLE_SEARCH_PATH;
        }
        if (candidate->value)
            add(callers, environment, own->name, candidate->value, arena);
    }
}

struct omissions *callers_omissions(struct callers *callers, const Rrun__Start *start,
                                    const struct strings *hints, const struct strings *warnings)
{
    if (!callers->names) {
        auto_strings struct strings names = { 0 };
        array_each(own, &callers->variables.list)
            strings_add(&names, own->name);
        callers->names = words_new(&names);
    }
    return omissions_new(&callers->variables, callers->names, callers->settings->inherit_env, start,
                         hints, warnings);
}
