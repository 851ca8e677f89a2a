#include "controller/plan/variables.h"

#include <stdlib.h>

/* clang-format off */
static const struct {
    const char *name, *pins[3];
} built_in_profiles[] = {
    { "bindless", { "NEOReadDebugKeys=1", "UseBindlessMode=1" } },
    { "ze-debug", { "ZE_DEBUG=1", "UR_L0_DEBUG=1" } },
};
/* clang-format on */

void variables_add(struct environment *environment, const char *text, Rrun__Variable__Layer layer,
                   const char *origin, struct arena *arena)
{
    const char *equals = strchr(text, '=');
    auto_free char *name = xstrndup(text, strcspn(text, "="));
    array_push(&environment->variables,
               variable_new(arena, name, equals ? equals + 1 : NULL, layer, origin));
}

static int add_options(const struct plan_settings *settings, struct environment *environment,
                       struct arena *arena, struct error *err)
{
    array_each(text, &settings->env) {
        if (!**text || **text == '=')
            return error_set(err, 0, "-e needs NAME or NAME=VALUE, not '%s'", *text);
        /* As with docker, passing a variable that is not set passes nothing. */
        if (strchr(*text, '='))
            variables_add(environment, *text, RRUN__VARIABLE__LAYER__OPTION, "-e", arena);
        else if (getenv(*text))
            array_push(&environment->variables, variable_new(arena, *text, getenv(*text),
                                                             RRUN__VARIABLE__LAYER__OPTION, "-e"));
    }
    array_each(name, &settings->secrets) {
        if (!variable_name_is_valid(*name))
            return error_set(err, 0,
                             "--secret takes only a name, since others can read a command "
                             "line\nexport the variable, and pass its name");
        if (!getenv(*name))
            return error_set(err, 0, "--secret %s: that variable is not set here", *name);
        array_push(
            &environment->variables,
            variable_new(arena, *name, getenv(*name), RRUN__VARIABLE__LAYER__OPTION, "--secret"));
    }
    return 0;
}

static int add_profile(const struct plan_settings *settings, const char *name,
                       struct environment *environment, struct arena *arena, struct error *err)
{
    const char *const *pins = NULL;
    struct suggestion suggestion = { .typed = name };
    for (size_t i = 0; !pins && i < settings->own_profile_count; i++) {
        suggestion_offer(&suggestion, settings->own_profiles[i].name);
        if (string_is(settings->own_profiles[i].name, name))
            pins = settings->own_profiles[i].pins;
    }
    for (size_t i = 0; !pins && i < COUNT_OF(built_in_profiles); i++) {
        suggestion_offer(&suggestion, built_in_profiles[i].name);
        if (string_is(built_in_profiles[i].name, name))
            pins = built_in_profiles[i].pins;
    }
    if (!pins)
        return error_set(
            err, 0,
            "there is no profile '%s'; did you mean '%s'?\n[profile NAME] in rrun.conf defines one",
            name, suggestion.best);
    auto_free char *origin = xformat("--profile %s", name);
    for (; *pins; pins++)
        variables_add(environment, *pins, RRUN__VARIABLE__LAYER__PIN, origin, arena);
    return 0;
}

static int add_pins(const struct plan_settings *settings, struct environment *environment,
                    struct arena *arena, struct error *err)
{
    array_each(name, &settings->profiles)
        if (add_profile(settings, *name, environment, arena, err) < 0)
            return -1;
    array_each(text, &settings->pins) {
        if (**text == '=' || !strchr(*text, '='))
            return error_set(
                err, 0, "--pin needs NAME=VALUE, not '%s'\n--pin-unset NAME holds a variable unset",
                *text);
        variables_add(environment, *text, RRUN__VARIABLE__LAYER__PIN, "--pin", arena);
    }
    array_each(name, &settings->pin_unsets) {
        if (!variable_name_is_valid(*name))
            return error_set(err, 0, "--pin-unset needs a NAME, not '%s'", *name);
        variables_add(environment, *name, RRUN__VARIABLE__LAYER__PIN, "--pin-unset", arena);
    }
    return 0;
}

int variables_of_call(const struct plan_settings *settings, struct environment *ret,
                      struct arena *arena, struct error *err)
{
    if (add_options(settings, ret, arena, err) < 0 || add_pins(settings, ret, arena, err) < 0)
        return -1;
    array_each(variable, &ret->variables)
        (*variable)->secret = strings_contain(&settings->secrets, text_of((*variable)->name));
    return 0;
}
