#include "agent/jobs/roles.h"

#include "base/buffer.h"

static void add_line(struct buffer *text, const char *role, const char *name, const char *detail)
{
    if (!strchr(name, '\n'))
        buffer_format(text, "%s=%s=%.*s\n", role, name, (int)strcspn(detail, "\n"), detail);
}

/* It goes by origins, since diff --minimize moves variables to another layer. */
static bool is_given(const Rrun__Variable *variable)
{
    static const char *const logins[] = {
        "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "LANG", NULL
    };
    /* The tool treats these as it would without rrun. */
    static const char *const left[] = { "your environment*", "--inherit-env*",  "the image*",
                                        "the test's env*",   "rrun, to read *", NULL };
    const char *name = text_of(variable->name), *origin = text_of(variable->origin);
    /* The entries that were added to a list of libraries may be what finds the driver. */
    if (string_is(name, "LD_LIBRARY_PATH") && strstr(origin, ", then "))
        return true;
    return string_is(origin, "rrun") ? !string_among(name, logins)
                                     : !string_matches_any(origin, left);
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
