#include "proto/environment.h"

#include <ctype.h>
#include <stdlib.h>

#define DEBUG_KEYS_SWITCH "NEOReadDebugKeys"

Rrun__Variable *variable_new(struct arena *arena, const char *name, const char *value,
                             Rrun__Variable__Layer layer, const char *origin)
{
    Rrun__Variable *variable = arena_new(arena, Rrun__Variable, 1);
    rrun__variable__init(variable);
    variable->name = bytes_copy(arena, name);
    variable->value = bytes_copy(arena, value);
    variable->unset = value == NULL;
    variable->layer = layer;
    variable->origin = bytes_copy(arena, origin);
    return variable;
}

bool variable_name_is_valid(const char *name)
{
    return *name && !strchr(name, '=');
}

bool variable_is_search_path(const char *name)
{
    return string_is(name, "PATH") || string_is(name, "LD_LIBRARY_PATH") ||
           string_is(name, "PYTHONPATH");
}

bool variable_is_driver_key(const char *name)
{
    return isupper((unsigned char)name[0]) && !strchr(name, '_') &&
           strpbrk(name, "abcdefghijklmnopqrstuvwxyz");
}

/* Intel's driver looks a key up under these prefixes, and takes the first that is set. The API
 * prefixes rank alike, since a process may use either API. */
static const char *driver_key(const char *name, int *ret_rank)
{
    static const struct {
        const char *prefix;
        int rank;
    } prefixes[] = { { "NEO_L0_", 2 }, { "NEO_OCL_", 2 }, { "NEO_", 1 } };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        const char *key = string_after(name, prefixes[i].prefix);
        if (key) {
            *ret_rank = prefixes[i].rank;
            return key;
        }
    }
    *ret_rank = 0;
    return name;
}

static bool overrides(const char *name, const char *pinned)
{
    int rank, pinned_rank;
    const char *key = driver_key(name, &rank), *pinned_key = driver_key(pinned, &pinned_rank);
    return (rank > pinned_rank && string_is(key, pinned_key)) ||
           (string_is(name, "UR_L0_DEBUG") && string_is(pinned, "ZE_DEBUG"));
}

static bool same_value(const Rrun__Variable *a, const Rrun__Variable *b)
{
    return a->unset == b->unset && string_is(text_of(a->value), text_of(b->value));
}

/* Whether `asked` would change what `pin` sets: under the same name, or under a name that the
 * driver prefers to the pin's. */
static bool variable_conflicts(const Rrun__Variable *asked, const Rrun__Variable *pin)
{
    const char *name = text_of(asked->name), *pinned = text_of(pin->name);
    return (string_is(name, pinned) || (!asked->unset && overrides(name, pinned))) &&
           !same_value(asked, pin);
}

static char *describe(const Rrun__Variable *variable)
{
    return xformat("%s%s%s (from %s)", text_of(variable->name), variable->unset ? " unset" : "=",
                   variable->secret ? "<secret>" : text_of(variable->value),
                   text_of(variable->origin));
}

static int variable_describe_conflict(const Rrun__Variable *asked, const Rrun__Variable *pin,
                                      struct error *err)
{
    auto_free char *wanted = describe(asked), *pinned = describe(pin);
    bool same_name = string_is(text_of(asked->name), text_of(pin->name));
    return error_set(
        err, 0,
        "pin conflict: %s %s the pin %s\nchoose a winner with --on-pin-conflict pin or test",
        wanted, same_name ? "differs from" : "overrides", pinned);
}

static bool is_pin(const Rrun__Variable *variable)
{
    return variable && variable->layer >= RRUN__VARIABLE__LAYER__PIN;
}

static void drop_gaps(struct environment *environment)
{
    size_t kept = 0;
    array_each(variable, &environment->variables)
        if (*variable)
            environment->variables.items[kept++] = *variable;
    environment->variables.count = kept;
}

/* By name, then layer. Within a layer the later one must stay later, so the order is stable. */
static int compare_slots(const void *a, const void *b)
{
    Rrun__Variable *const *left = *(Rrun__Variable *const *const *)a,
                          *const *right = *(Rrun__Variable *const *const *)b;
    int by_name = strcmp(text_of((*left)->name), text_of((*right)->name));
    if (by_name)
        return by_name;
    if ((*left)->layer != (*right)->layer)
        return (*left)->layer < (*right)->layer ? -1 : 1;
    return left < right ? -1 : 1;
}

static void sort(struct environment *environment, struct arena *arena)
{
    size_t count = environment->variables.count;
    Rrun__Variable **before =
        arena_copy(arena, environment->variables.items, count * sizeof(void *));
    auto_free Rrun__Variable ***slots = xalloc(count * sizeof(void *));
    for (size_t i = 0; i < count; i++)
        slots[i] = &before[i];
    qsort(slots, count, sizeof(void *), compare_slots);
    for (size_t i = 0; i < count; i++)
        environment->variables.items[i] = *slots[i];
}

/* The runner's entries follow the caller's, so that the runner's driver is still found. */
static Rrun__Variable *replace(const Rrun__Variable *earlier, Rrun__Variable *later,
                               struct arena *arena)
{
    if (!variable_is_search_path(text_of(later->name)) ||
        earlier->layer > RRUN__VARIABLE__LAYER__RUNNER ||
        later->layer <= RRUN__VARIABLE__LAYER__RUNNER || is_pin(later) || later->unset ||
        !earlier->value.len)
        return later;
    Rrun__Variable *joined = arena_copy(arena, later, sizeof *later);
    joined->value = bytes_of(arena_format(arena, "%s%s%s", text_of(later->value),
                                          later->value.len ? ":" : "", text_of(earlier->value)));
    joined->origin = bytes_of(
        arena_format(arena, "%s, then %s", text_of(later->origin), text_of(earlier->origin)));
    return joined;
}

/* Keeps the last of each name: among the rows below the pins, or among all. */
static void keep_last(struct environment *environment, bool with_pins, struct arena *arena)
{
    Rrun__Variable **items = environment->variables.items;
    for (size_t i = 0; i + 1 < environment->variables.count; i++) {
        if (!string_is(text_of(items[i]->name), text_of(items[i + 1]->name)) ||
            (!with_pins && is_pin(items[i + 1])))
            continue;
        items[i + 1] = replace(items[i], items[i + 1], arena);
        items[i] = NULL;
    }
    drop_gaps(environment);
}

static int apply_pin(struct environment *environment, Rrun__Variable **pin,
                     Rrun__OnPinConflict policy, struct error *err)
{
    array_each(other, &environment->variables) {
        if (!*other || other == pin)
            continue;
        bool inherited = (*other)->layer <= RRUN__VARIABLE__LAYER__CALLER;
        if (inherited && overrides(text_of((*other)->name), text_of((*pin)->name)))
            *other = NULL;
        if (inherited || !variable_conflicts(*other, *pin))
            continue;
        if (policy == RRUN__ON_PIN_CONFLICT__REFUSE || (*other)->layer == (*pin)->layer) {
            variable_describe_conflict(*other, *pin, err);
            if ((*other)->layer == (*pin)->layer)
                *strchr(err->text, '\n') = 0;
            return -1;
        }
        /* The policy says whether a pin or the test wins. When a run's pin meets a runner's, the
         * run's takes the test's side. */
        bool other_is_higher = (*other)->layer > (*pin)->layer;
        if (other_is_higher == (policy == RRUN__ON_PIN_CONFLICT__PIN_WINS)) {
            *pin = NULL;
            return 0;
        }
        *other = NULL;
    }
    return 0;
}

int environment_resolve(struct environment *environment, Rrun__OnPinConflict policy,
                        struct arena *arena, struct error *err)
{
    sort(environment, arena);
    keep_last(environment, false, arena);
    array_each(variable, &environment->variables)
        if (is_pin(*variable) && apply_pin(environment, variable, policy, err) < 0)
            return -1;
    drop_gaps(environment);
    keep_last(environment, true, arena);
    return 0;
}

const char *environment_get(const struct environment *environment, const char *name)
{
    array_each(variable, &environment->variables)
        if (string_is(text_of((*variable)->name), name))
            return (*variable)->unset ? NULL : text_of((*variable)->value);
    return NULL;
}

static const Rrun__Variable *find_driver_key(const struct environment *environment)
{
    array_each(variable, &environment->variables) {
        int rank;
        const char *key = driver_key(text_of((*variable)->name), &rank);
        bool deliberate = is_pin(*variable) || rank > 0 || string_is(key, "UseBindlessMode");
        if (deliberate && !(*variable)->unset && variable_is_driver_key(key) &&
            !string_is(key, DEBUG_KEYS_SWITCH))
            return *variable;
    }
    return NULL;
}

bool environment_has_driver_keys(const struct environment *environment)
{
    return find_driver_key(environment) || environment_get(environment, DEBUG_KEYS_SWITCH);
}

void environment_find_traps(const struct environment *environment, struct strings *warnings)
{
    const char *enabled = environment_get(environment, DEBUG_KEYS_SWITCH);
    const Rrun__Variable *key = find_driver_key(environment);
    bool is_on = enabled && strtoll(enabled, NULL, 10) != 0;
    if (enabled && !is_on && (key || !string_is(enabled, "0")))
        strings_format(warnings,
                       DEBUG_KEYS_SWITCH
                       "=%s reads as 0, so Intel's driver ignores its debug keys; set it to 1",
                       enabled);
    else if (key && !is_on)
        strings_format(
            warnings, "Intel's release driver ignores %s unless " DEBUG_KEYS_SWITCH "=1 is set too",
            text_of(key->name));

    static const char *const masks[] = { "ZE_DEBUG", "UR_L0_DEBUG" };
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        const char *value = environment_get(environment, masks[i]);
        if (value && value[strspn(value, "-0123456789")])
            strings_format(warnings, "%s=%s is not a number, but it is read as a bit mask",
                           masks[i], value);
    }
}

void environment_clear(struct environment *environment)
{
    free(environment->variables.items);
    *environment = (struct environment){ 0 };
}
