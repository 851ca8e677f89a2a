#include "controller/suite/run/request.h"

#include "controller/attempt/findings.h"
#include "controller/sources/ctest/variables.h"

#include <stdlib.h>

uint64_t request_timeout_ms(const struct request_settings *settings, const struct test *test)
{
    const struct test_traits *traits = test->traits;
    bool has_own =
        traits->has_timeout && !(traits->timeout_is_default && settings->timeout_is_given);
    return has_own ? traits->timeout_ms : settings->timeout_ms;
}

uint64_t request_setup_timeout_ms(const struct request_settings *settings, const struct test *test)
{
    uint64_t timeout_ms = request_timeout_ms(settings, test);
    return timeout_ms && test->framework ? LARGER(timeout_ms, test->framework->setup_timeout_ms)
                                         : timeout_ms;
}

const char *const *request_keep_list(const struct strings *list, struct arena *arena)
{
    const char **kept = arena_new(arena, const char *, list->count + 1);
    for (size_t i = 0; i < list->count; i++)
        kept[i] = arena_strdup(arena, list->items[i]);
    return kept;
}

static const char *const *framework_variables(const struct test *test, struct arena *arena)
{
    auto_strings struct strings variables = { 0 };
    list_each(variable, test->framework->environment)
        strings_add(&variables, *variable);
    list_each(variable, test->traits->environment)
        strings_add(&variables, *variable);
    return request_keep_list(&variables, arena);
}

/* Meson appends to your value, or only gives a default. Those of a launcher's -e come last. */
static const char *const *meson_variables(const struct request_settings *settings,
                                          const struct test *test, const struct strings *vary,
                                          struct arena *arena)
{
    auto_strings struct strings variables = { 0 };
    for (const struct meson_variable *each = test->traits->meson->variables; each->name; each++) {
        const char *given = request_variable(settings, vary, each->name);
        if (!given || !string_is(each->changed, MESON_GIVEN))
            meson_add_variable(each, given ? given : getenv(each->name), &variables);
    }
    list_each(variable, test->traits->environment)
        strings_add(&variables, *variable);
    return request_keep_list(&variables, arena);
}

static const char *const *own_variables(const struct request_settings *settings,
                                        const struct test *test, const struct strings *vary,
                                        struct arena *arena)
{
    if (test->traits->meson)
        return meson_variables(settings, test, vary, arena);
    if (!test->traits->ctest || !test->traits->ctest->modifications)
        return test->traits->environment;
    auto_strings struct strings given = { 0 }, variables = { 0 };
    array_each(variable, settings->env)
        if (strchr(*variable, '='))
            strings_add(&given, *variable);
    strings_add_all(&given, vary);
    struct error checked_before;
    (void)ctest_modify_environment(test->traits, &given, &variables, &checked_before);
    return request_keep_list(&variables, arena);
}

const char *request_variable(const struct request_settings *settings, const struct strings *vary,
                             const char *name)
{
    const char *value = NULL, *rest;
    array_each(variable, &planner_environment(settings->planner)->variables)
        if (string_is(text_of((*variable)->name), name))
            value = (*variable)->unset ? NULL : text_of((*variable)->value);
    array_each(setting, vary)
        if ((rest = string_after(*setting, name)) && (!*rest || *rest == '='))
            value = *rest ? rest + 1 : NULL;
    return value;
}

void request_describe(const struct request_settings *settings, const struct test *test,
                      const struct strings *vary, struct plan_request *ret, struct arena *arena)
{
    const struct framework *framework = test->framework;
    *ret = (struct plan_request){
        .name = test->name,
        .words = test->argv,
        .cwd = test->cwd,
        .env = framework ? framework_variables(test, arena)
                         : own_variables(settings, test, vary, arena),
        .env_origin = test->file ? arena_format(arena, "%s:%u", test->file, test->line)
                      : framework
                          ? arena_format(arena, "rrun, to read %s's output", framework->name)
                          : test->name,
        .vary = strings_list(vary),
        .send = test->traits->send,
        .needs = framework ? framework->needs : NULL,
        .python_folder = test->traits->python_folder,
        .timeout_ms = request_setup_timeout_ms(settings, test),
        /* ctest's expressions see both streams as one. */
        .merge_output = test_has_patterns(test),
    };
}

void request_add_words(struct plan_request *request, const struct strings *words,
                       struct arena *arena)
{
    request->plain_words = request_keep_list(words, arena);
}

int request_check_pins(const struct request_settings *settings, const struct test *test,
                       const struct strings *vary, struct error *err)
{
    if (!settings->has_pins)
        return 0;
    auto_arena struct arena arena = { 0 };
    struct plan_request request;
    request_describe(settings, test, vary, &request, &arena);
    return plan_check_pins(settings->planner, &request, err);
}

static const char *keep_applied(const struct cell *cell, const char *expression,
                                struct arena *arena)
{
    auto_free char *applied = cell_apply(cell, expression);
    return arena_strdup(arena, applied);
}

/* A skip rule with a condition keeps the test off the devices where that holds. */
struct placement request_placement(const struct request_settings *settings, const struct test *test,
                                   const struct cell *cell, struct arena *arena)
{
    const struct test_traits *traits = test->traits;
    const char *required = traits->required ? traits->required : settings->cell_require;
    if (traits->required && settings->cell_require)
        required = arena_format(arena, "(%s) && %s", required, settings->cell_require);
    struct placement placement = {
        .require = required ? keep_applied(cell, required, arena) : NULL,
        .gpus = traits->has_gpus ? (int)traits->gpus : -1,
        .exclusive = traits->exclusive,
        .quota = traits->quota,
        .quota_size = traits->quota_size,
        .slots = traits->slots,
        .gpu_memory_bytes = traits->gpu_memory_bytes,
        .gpu_millionths = traits->gpu_millionths,
    };
    cell_confine(cell, &placement);
    /* Such a test would fit no cell at all. */
    if (placement.gpus == 0 && cell->kind_has_device)
        placement.kind = NULL;
    if ((traits->has_gpus ? traits->gpus : settings->gpus) > 1)
        placement.device = NULL;

    auto_strings struct strings unsupported = { 0 };
    auto_rules struct rules rules = { 0 };
    expectations_find(settings->expectations, test, &rules);
    if (traits->unsupported)
        strings_format(&unsupported, "(%s)", traits->unsupported);
    array_each(rule, &rules)
        if ((*rule)->verb == RULE_SKIP && (*rule)->condition)
            strings_format(&unsupported, "(%s)", (*rule)->condition);
    auto_free char *joined = unsupported.count ? strings_join(&unsupported, " || ") : NULL;
    if (joined)
        placement.unsupported = keep_applied(cell, joined, arena);
    return placement;
}
