#include "agent/jobs/brought_driver.h"

#include "base/path.h"
#include "proto/layers.h"

#define SEARCH_PATH "LD_LIBRARY_PATH"

void brought_driver_add_variables(const Rrun__Layer *driver, struct environment *environment,
                                  struct arena *arena)
{
    for (size_t i = 0; i < driver->n_environment; i++) {
        const char *text = text_of(driver->environment[i]), *equals = strchr(text, '=');
        auto_free char *name = xstrndup(text, strcspn(text, "="));
        if (variable_name_is_valid(name) && !string_is(name, SEARCH_PATH))
            array_push(&environment->variables,
                       variable_new(arena, name, equals ? equals + 1 : NULL,
                                    RRUN__VARIABLE__LAYER__OPTION, DRIVER_ORIGIN));
    }
}

int brought_driver_lead_search(const Rrun__Layer *driver, struct environment *environment,
                               struct arena *arena, struct error *err)
{
    const char *folders = NULL;
    for (size_t i = 0; i < driver->n_environment && !folders; i++)
        folders = string_after(text_of(driver->environment[i]), SEARCH_PATH "=");
    if (!folders)
        return 0;
    Rrun__Variable *led =
        variable_new(arena, SEARCH_PATH, folders, RRUN__VARIABLE__LAYER__OPTION, DRIVER_ORIGIN);
    array_each(slot, &environment->variables) {
        const Rrun__Variable *old = *slot;
        if (!string_is(text_of(old->name), SEARCH_PATH))
            continue;
        if (old->layer >= RRUN__VARIABLE__LAYER__PIN)
            return error_set(err, 0,
                             "pin conflict: " DRIVER_ORIGIN " must add to " SEARCH_PATH
                             ", which %s pins\nset it without a pin",
                             text_of(old->origin));
        if (old->value.len) {
            led = arena_copy(arena, old, sizeof *old);
            led->value = bytes_of(arena_format(arena, "%s:%s", folders, text_of(old->value)));
            led->origin =
                bytes_of(arena_format(arena, DRIVER_ORIGIN ", then %s", text_of(old->origin)));
        }
        *slot = led;
        return 0;
    }
    array_push(&environment->variables, led);
    return 0;
}

int brought_driver_add_to_spec(const Rrun__Layer *driver, const struct tree *tree,
                               struct sandbox_spec *spec, struct error *err)
{
    message_get_list(driver, manifests, &spec->files);
    for (size_t i = 0; i < spec->files.count; i += 2)
        if (!path_is_clean(spec->files.items[i]) ||
            !string_after(spec->files.items[i], DRIVER_ICD_FOLDER "/"))
            return error_set(err, 0, "a driver cannot have the ICD file '%s'",
                             spec->files.items[i]);
    /* For a loader that is started with no variables, or a program that reads that folder. */
    strings_add(&spec->covers, "/etc/OpenCL/vendors");
    strings_add(&spec->covers, DRIVER_OPENCL_FOLDER);
    array_each(path, &tree->selection.replaced) {
        strings_add(&spec->covers, *path);
        strings_add(&spec->covers, "");
    }
    return 0;
}
