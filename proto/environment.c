#include "proto/environment.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

enum {
    VALUE_SHOWN_BYTES = 600 /* two must leave room in an error for the rest of it */
};

/* clang-format off */
const char *const gpu_variables[] = {
    /* Intel and SYCL */
    "ZE_*", "ZE[LSTX]_*", "UR_*", "UMF_*", "SYCL_*", "ONEAPI_*", "XPTI_*", "NEO*", "IGC_*", "INTEL_DEBUG",
    "ACPP_*", "CCL_*", "ONEDNN_*", "DNNL_*", "cl_cache_dir", "l0_cache_dir",
    /* OpenCL, Vulkan and OpenMP */
    "OCL_*", "OPENCL_*", "CL_*", "POCL_*", "RUSTICL_*", "VK_*", "MESA_*", "RADV_*", "ANV_*", "OMP_*", "KMP_*",
    "LIBOMPTARGET_*",
    /* NVIDIA and AMD */
    "CUDA_*", "CUBLAS_*", "CUDNN_*", "NCCL_*", "__GL_*", "HIP_*", "HSA_*", "ROCM_*", "ROCR_*", "AMD_*",
    "RCCL_*", "MIOPEN_*", "ROCBLAS_*",
    NULL };
/* clang-format on */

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

bool variable_is_release_key(const char *name)
{
    return string_among(name, (const char *[]){ "OverrideDefaultFP64Settings", "EnableLEO",
                                                "EnableLEOLoaderDispatch", "MakeAllBuffersResident",
                                                NULL });
}

/* Two spellings of one setting: its reader takes `strong` + KEY if that is set, and only otherwise
 * `weak` + KEY. NEO_L0_ and NEO_OCL_ rank alike, since a process may use either API. */
static const struct precedence {
    const char *strong, *weak;
    const char *key; /* a glob, or NULL for any key of Intel's driver */
} precedences[] = {
    { "NEO_L0_", "NEO_" },
    { "NEO_OCL_", "NEO_" },
    { "NEO_L0_", "" },
    { "NEO_OCL_", "" },
    { "NEO_", "" },
    { "UR_L0_", "SYCL_PI_LEVEL_ZERO_", "*" },
    { "UR_L0_", "ZE_", "DEBUG" },
    { "UR_L0_", "ZE_", "SERIALIZE" },
    { "VK_DRIVER_FILES", "VK_ICD_FILENAMES", "" },
};

/* Gives the KEY if `name` is the rule's weak spelling. */
static const char *weak_key(const struct precedence *rule, const char *name)
{
    const char *key = string_after(name, rule->weak);
    return key && (rule->key ? fnmatch(rule->key, key, 0) == 0
                             : variable_is_driver_key(key) || string_after(key, "ZE"))
               ? key
               : NULL;
}

static bool overrides(const Rrun__Variable *strong, const Rrun__Variable *weak)
{
    for (size_t i = 0; i < COUNT_OF(precedences); i++) {
        const char *key = string_after(text_of(strong->name), precedences[i].strong);
        if (key && string_is(key, weak_key(&precedences[i], text_of(weak->name))))
            return true;
    }
    return false;
}

void variable_find_rivals(const char *name, struct strings *above, struct strings *below)
{
    for (const struct precedence *rule = precedences; rule < precedences + COUNT_OF(precedences);
         rule++) {
        const char *key = weak_key(rule, name);
        if (key)
            strings_format(above, "%s%s", rule->strong, key);
        key = string_after(name, rule->strong);
        auto_free char *weak = key ? xformat("%s%s", rule->weak, key) : NULL;
        if (weak && weak_key(rule, weak))
            strings_add(below, weak);
    }
}

static bool same_name(const Rrun__Variable *a, const Rrun__Variable *b)
{
    return string_is(text_of(a->name), text_of(b->name));
}

static bool same_value(const Rrun__Variable *a, const Rrun__Variable *b)
{
    return a->unset == b->unset && string_is(text_of(a->value), text_of(b->value));
}

/* Whether the two cannot both take effect, because they have one name or one overrides the other.
 * Unsetting a name is no conflict with a pin of another name. */
static bool variable_conflicts(const Rrun__Variable *asked, const Rrun__Variable *pin)
{
    return !same_value(asked, pin) &&
           (same_name(asked, pin) || (!asked->unset && overrides(asked, pin)) ||
            (!asked->unset && !pin->unset && overrides(pin, asked)));
}

static char *describe(const Rrun__Variable *variable)
{
    const char *value = variable->secret ? "<secret>" : text_of(variable->value);
    return xformat("%s%s%.*s%s (from %s)", text_of(variable->name),
                   variable->unset ? " unset" : "=", VALUE_SHOWN_BYTES, value,
                   strlen(value) > VALUE_SHOWN_BYTES ? "..." : "", text_of(variable->origin));
}

static int variable_describe_conflict(const Rrun__Variable *asked, const Rrun__Variable *pin,
                                      struct error *err)
{
    auto_free char *wanted = describe(asked), *pinned = describe(pin);
    const char *relation = same_name(asked, pin)   ? "differs from"
                           : overrides(asked, pin) ? "overrides"
                                                   : "is overridden by";
    error_format(err, 0, "pin conflict: %s %s the pin %s", wanted, relation, pinned);
    return asked->layer == pin->layer
               ? -1
               : error_hint(err, "choose a winner with --on-pin-conflict pin or test");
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
        if (!same_name(items[i], items[i + 1]) || (!with_pins && is_pin(items[i + 1])))
            continue;
        items[i + 1] = replace(items[i], items[i + 1], arena);
        items[i] = NULL;
    }
    drop_gaps(environment);
}

static bool is_inherited(const Rrun__Variable *variable)
{
    return variable->layer <= RRUN__VARIABLE__LAYER__CALLER;
}

/* Removes the loser of each conflict with `pin`. A test's variable that wins is added to
 * `winners`. */
static int settle_conflicts(struct environment *environment, Rrun__Variable **pin,
                            Rrun__OnPinConflict policy, struct environment *winners,
                            struct error *err)
{
    bool has_lost = false;
    array_each(other, &environment->variables) {
        if (!*other || other == pin || is_inherited(*other) || !variable_conflicts(*other, *pin))
            continue;
        if (policy == RRUN__ON_PIN_CONFLICT__REFUSE || (*other)->layer == (*pin)->layer)
            return variable_describe_conflict(*other, *pin, err);
        /* The policy says whether a pin or the test wins. When a run's pin meets a runner's, the
         * run's takes the test's side. */
        bool other_is_higher = (*other)->layer > (*pin)->layer;
        if (other_is_higher != (policy == RRUN__ON_PIN_CONFLICT__PIN_WINS)) {
            *other = NULL;
            continue;
        }
        has_lost = true;
        if (!is_pin(*other))
            array_push(&winners->variables, *other);
    }
    if (has_lost)
        *pin = NULL;
    return 0;
}

/* Unsets each name that would override `winner`, unless the test asked for that name too. They are
 * unset rather than removed so that a runner, which adds its own rows later, cannot set them. */
static void clear_way(struct environment *environment, const Rrun__Variable *winner,
                      struct arena *arena)
{
    auto_strings struct strings above = { 0 }, below = { 0 };
    variable_find_rivals(text_of(winner->name), &above, &below);
    array_each(name, &above) {
        auto_free char *origin =
            xformat("%s, for %s", text_of(winner->origin), text_of(winner->name));
        Rrun__Variable *unset = variable_new(arena, *name, NULL, winner->layer, origin);
        bool is_asked = false;
        array_each(other, &environment->variables) {
            if (!*other || !same_name(*other, unset))
                continue;
            if (is_pin(*other) || is_inherited(*other))
                *other = NULL;
            else
                is_asked = true;
        }
        if (!is_asked)
            array_push(&environment->variables, unset);
    }
}

static void remove_inherited_rivals(struct environment *environment, const Rrun__Variable *pin)
{
    array_each(other, &environment->variables)
        if (*other && is_inherited(*other) && overrides(*other, pin))
            *other = NULL;
}

int environment_resolve(struct environment *environment, Rrun__OnPinConflict policy,
                        struct arena *arena, struct error *err)
{
    sort(environment, arena);
    keep_last(environment, false, arena);
    auto_environment struct environment winners = { 0 };
    array_each(variable, &environment->variables)
        if (is_pin(*variable) && settle_conflicts(environment, variable, policy, &winners, err) < 0)
            return -1;
    array_each(winner, &winners.variables)
        clear_way(environment, *winner, arena);
    array_each(variable, &environment->variables)
        if (is_pin(*variable))
            remove_inherited_rivals(environment, *variable);
    drop_gaps(environment);
    if (winners.variables.count)
        sort(environment, arena);
    keep_last(environment, true, arena);
    return 0;
}

const Rrun__Variable *environment_find(const struct environment *environment, const char *name)
{
    array_each(variable, &environment->variables)
        if (string_is(text_of((*variable)->name), name))
            return *variable;
    return NULL;
}

const char *environment_get(const struct environment *environment, const char *name)
{
    const Rrun__Variable *variable = environment_find(environment, name);
    return variable && !variable->unset ? text_of(variable->value) : NULL;
}

/* One that is surely meant for Intel's driver, since other programs have CamelCase names too. */
static const Rrun__Variable *find_driver_key(const struct environment *environment,
                                             bool needs_switch)
{
    array_each(variable, &environment->variables) {
        const char *name = text_of((*variable)->name),
                   *key = string_after(name, "NEO_") ? strrchr(name, '_') + 1 : name;
        bool deliberate = is_pin(*variable) || key != name || string_is(key, "UseBindlessMode");
        if (deliberate && !(*variable)->unset && variable_is_driver_key(key) &&
            !string_is(key, DEBUG_KEYS_SWITCH) && !(needs_switch && variable_is_release_key(key)))
            return *variable;
    }
    return NULL;
}

bool environment_has_driver_keys(const struct environment *environment)
{
    return find_driver_key(environment, false) || environment_get(environment, DEBUG_KEYS_SWITCH);
}

void environment_find_traps(const struct environment *environment, struct strings *warnings)
{
    const char *enabled = environment_get(environment, DEBUG_KEYS_SWITCH);
    const Rrun__Variable *key = find_driver_key(environment, true);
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
