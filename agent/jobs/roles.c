#include "agent/jobs/roles.h"

#include "base/buffer.h"

static void add_line(struct buffer *text, const char *role, const char *name, const char *detail)
{
    if (!strchr(name, '\n'))
        buffer_format(text, "%s=%s=%.*s\n", role, name, (int)strcspn(detail, "\n"), detail);
}

static bool is_given(const Rrun__Variable *variable)
{
    const char *name = text_of(variable->name), *origin = text_of(variable->origin);
    /* These stand in for a login's or a container's, which the tool treats as it would here. */
    if (variable->layer == RRUN__VARIABLE__LAYER__BASE)
        return !string_is(origin, "the image") &&
               !string_among(name, (const char *[]){ "PATH", "HOME", "USER", "LOGNAME", "TMPDIR",
                                                     "LANG", NULL });
    /* The runner's entries in the caller's list of libraries may be what finds the driver. */
    if (variable->layer == RRUN__VARIABLE__LAYER__CALLER || string_after(origin, "--inherit-env"))
        return string_is(name, "LD_LIBRARY_PATH") && strstr(origin, ", then ");
    return variable->layer != RRUN__VARIABLE__LAYER__TEST;
}

static void add_pin(struct buffer *text, const Rrun__Variable *pin)
{
    const char *name = text_of(pin->name);
    auto_strings struct strings above = { 0 }, below = { 0 };
    variable_find_rivals(name, &above, &below);
    add_line(text, "pin", name, text_of(pin->origin));
    array_each(rival, &above)
        add_line(text, "above", *rival, name);
    array_each(rival, &below)
        add_line(text, "below", *rival, name);
}

char *roles_describe(const struct environment *environment, Rrun__OnPinConflict policy)
{
    auto_buffer struct buffer text = { 0 };
    add_line(&text, "policy",
             policy == RRUN__ON_PIN_CONFLICT__PIN_WINS    ? "pin"
             : policy == RRUN__ON_PIN_CONFLICT__TEST_WINS ? "test"
                                                          : "refuse",
             "");
    array_each(variable, &environment->variables) {
        if ((*variable)->layer >= RRUN__VARIABLE__LAYER__PIN)
            add_pin(&text, *variable);
        else if (is_given(*variable))
            add_line(&text, "given", text_of((*variable)->name), "");
        if ((*variable)->secret)
            add_line(&text, "secret", text_of((*variable)->name), "");
    }
    return xformat("RRUN_VARIABLES=%s", buffer_text(&text));
}
