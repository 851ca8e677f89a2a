#include "controller/attempt/matrix.h"

#include "base/path_set.h"

#include <stdlib.h>

static bool same_name(const char *a, const char *b)
{
    size_t size = strcspn(a, "=");
    return size == strcspn(b, "=") && strncmp(a, b, size) == 0;
}

static void multiply(struct matrix *matrix, const struct strings *values)
{
    struct strings *before = matrix->variations.items;
    size_t count = matrix->variations.count;
    memset(&matrix->variations, 0, sizeof matrix->variations);
    for (size_t i = 0; i < count; i++) {
        array_each(value, values) {
            struct strings variation = { 0 };
            strings_add_all(&variation, &before[i]);
            strings_add(&variation, *value);
            array_push(&matrix->variations, variation);
        }
        strings_clear(&before[i]);
    }
    free(before);
}

static int add_axis(struct matrix *matrix, struct layer_axis axis, const struct strings *vary,
                    struct error *err)
{
    array_each(setting, vary)
        if (same_name(*setting, axis.name))
            return axis.values->count
                       ? error_set(
                             err, 0,
                             "--vary %s cannot go with --%s, which has that name in the matrix",
                             *setting, axis.name)
                       : 0;
    auto_strings struct strings words = { 0 };
    array_each(value, axis.values) {
        auto_free char *word = xformat("%s=%s", axis.name, *value);
        strings_add_new(&words, word);
    }
    if (axis.values->count > 1)
        multiply(matrix, &words);
    else
        strings_format(&matrix->layers, "%s=%s", axis.name,
                       words.count ? axis.values->items[0] : "runner");
    return 0;
}

int matrix_vary(struct matrix *matrix, const struct strings *vary, const struct plan_settings *plan,
                struct error *err)
{
    array_push(&matrix->variations, (struct strings){ 0 });
    for (size_t i = LAYER_AXES; i--;)
        if (add_axis(matrix, layer_axis(plan, i), vary, err) < 0)
            return -1;
    array_each(setting, vary) {
        if (!**setting || **setting == '=')
            return error_set(err, 0,
                             "--vary '%s' names no variable\nwrite NAME=VALUE, or NAME to "
                             "leave it unset",
                             *setting);
        auto_strings struct strings values = { 0 };
        struct path_set known = { 0 };
        bool first_of_its_name = true;
        array_each(other, vary) {
            if (!same_name(*setting, *other))
                continue;
            first_of_its_name = other >= setting;
            if (!first_of_its_name || values.count > MATRIX_MAX_VARIATIONS)
                break;
            if (!path_set_has(&known, *other))
                strings_add(&values, *other);
            path_set_add(&known, *other);
        }
        path_set_clear(&known);
        if (!first_of_its_name)
            continue;
        if (matrix->variations.count * values.count > MATRIX_MAX_VARIATIONS)
            return error_set(err, 0, "--vary makes more than %d combinations\nvary fewer values",
                             MATRIX_MAX_VARIATIONS);
        multiply(matrix, &values);
    }
    return 0;
}

static const char *driver_of(const struct dispatch *dispatch, const struct strings *variation)
{
    return dispatch ? dispatch_driver_version(dispatch, strings_list(variation)) : NULL;
}

static void add_cells(struct matrix *matrix, const struct dispatch *dispatch, struct cell place)
{
    array_each(known, &matrix->cells)
        if (string_is(known->name, place.name))
            return;
    array_each(variation, &matrix->variations) {
        place.vary = variation;
        place.driver = driver_of(dispatch, variation);
        place.layers = &matrix->layers;
        array_push(&matrix->cells, place);
    }
}

/* A sick device may not know its own features, so it is not ruled out by them. */
static bool is_wanted(const struct site *site, const struct cell *cell,
                      const struct pool_settings *pool)
{
    array_each(expression, &pool->require)
        if (!site->fault && !cell_satisfies(cell, site, *expression))
            return false;
    return !pool->devices.count || (site->device && strings_contain(&pool->devices, site->device));
}

static struct cell place_of(struct matrix *matrix, const struct site *site, enum each each)
{
    if (each == EACH_KIND)
        return (struct cell){ site->kind, .kind = site->kind,
                              .kind_has_device = site->device != NULL };
    if (each == EACH_HOST || !site->device)
        return (struct cell){ site->host, site->host };
    return (struct cell){ arena_format(&matrix->arena, "%s/%s", site->host, site->device),
                          site->host, site->device };
}

void matrix_make_cells(struct matrix *matrix, enum each each, const struct pool_settings *pool,
                       const struct dispatch *dispatch)
{
    size_t host_count = each == EACH_NONE ? 0 : dispatch_host_count(dispatch);
    for (size_t i = 0; i < host_count; i++) {
        struct host_view host = dispatch_host(dispatch, i);
        /* It may hold the only device of its kind, so leaving it out would hide a hole. */
        if (!host.site_count) {
            const char *name = arena_strdup(&matrix->arena, host.name);
            add_cells(matrix, dispatch, (struct cell){ name, name });
            strings_add(&matrix->silent_hosts, name);
        }
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++)
            array_each(variation, &matrix->variations)
                if (is_wanted(site,
                              &(struct cell){ .vary = variation,
                                              .layers = &matrix->layers,
                                              .driver = driver_of(dispatch, variation) },
                              pool)) {
                    add_cells(matrix, dispatch, place_of(matrix, site, each));
                    break;
                }
    }
    if (!matrix->cells.count)
        add_cells(matrix, dispatch, (struct cell){ 0 });
}

bool matrix_decides(const struct matrix *matrix, const char *expression)
{
    array_each(variation, &matrix->variations) {
        auto_free char *applied =
            cell_apply(&(struct cell){ .vary = variation, .layers = &matrix->layers }, expression);
        if (!string_is(applied, expression))
            return true;
    }
    return false;
}

void matrix_clear(struct matrix *matrix)
{
    array_each(variation, &matrix->variations)
        strings_clear(variation);
    free(matrix->variations.items);
    free(matrix->cells.items);
    strings_clear(&matrix->silent_hosts);
    strings_clear(&matrix->layers);
    arena_clear(&matrix->arena);
    *matrix = (struct matrix){ 0 };
}

void cell_confine(const struct cell *cell, struct placement *placement)
{
    placement->host = cell->host;
    placement->device = cell->device;
    placement->kind = cell->kind;
    placement->driver = cell->driver;
}

bool cell_has_site(const struct cell *cell, const struct site *site)
{
    return (!cell->host || string_is(cell->host, site->host)) &&
           (!cell->device || string_is(cell->device, site->device)) &&
           (!cell->kind || string_is(cell->kind, site->kind));
}

char *cell_apply(const struct cell *cell, const char *expression)
{
    if (!strchr(expression, '='))
        return xstrdup(expression);
    auto_free char *applied = expression_assume(expression, cell->layers);
    return expression_assume(applied, cell->vary);
}

bool cell_satisfies(const struct cell *cell, const struct site *site, const char *expression)
{
    struct error unused;
    auto_free char *applied = cell_apply(cell, expression);
    struct facts facts =
        site ? site_facts(site, site->is_as_run ? NULL : cell->driver) : (struct facts){ 0 };
    return expression_evaluate(applied, site ? &facts : NULL, &unused) == 1;
}
