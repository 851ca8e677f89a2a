/* rrun features: what a pool's devices have in common, for lit's REQUIRES, UNSUPPORTED
 * and XFAIL. */
#include "base/log.h"
#include "controller/cli/hosts.h"
#include "controller/cli/settings.h"
#include "controller/dispatch/dispatch.h"
#include "controller/results/answer.h"
#include "controller/results/formats/display.h"

#include <ctype.h>
#include <stdlib.h>

struct features_options {
    struct strings defined;
};

static const struct setting settings[] = {
    { "define", 0, SETTING_LIST, offsetof(struct features_options, defined), "NAME=EXPR",
      "A further feature, as in 'old-driver=driver < 1.6.33276'; repeats" },
    { 0 },
};

struct pool {
    const struct call *call;
    const struct strings *defined;
    struct strings features, kinds;
    ARRAY(size_t) counts; /* how many sites have each feature */
    size_t sites, absent_hosts;
};

static int check_definitions(const struct strings *defined, struct error *err)
{
    array_each(text, defined) {
        size_t size = strcspn(*text, "=<>!&|() ");
        if (!size || (*text)[size] != '=')
            return error_set(err, 0, "--define '%s' is not NAME=EXPR", *text);
        if (expression_evaluate(*text + size + 1, NULL, err) < 0)
            return error_context(err, "--define %.*s", (int)size, *text);
    }
    return 0;
}

static bool holds(const char *expression, const struct site *site)
{
    struct error ignored;
    return expression_evaluate(expression, &site->facts, &ignored) == 1;
}

static bool is_chosen(const struct options *options, const struct site *site)
{
    array_each(expression, &options->require)
        if (!holds(*expression, site))
            return false;
    return !options->devices.count ||
           (site->device && strings_contain(&options->devices, site->device));
}

static void list_features(const struct pool *pool, const struct site *site, struct strings *out)
{
    for (const char *const *feature = site->facts.features; *feature; feature++)
        strings_add_new(out, *feature);
    if (site->facts.driver && *site->facts.driver) {
        auto_free char *driver = xformat("driver-%s", site->facts.driver);
        for (char *c = driver; *c; c++)
            if (!isalnum((uint8_t)*c) && !strchr("-+._", *c))
                *c = '_'; /* lit takes no other in a name */
        strings_add_new(out, driver);
    }
    array_each(text, pool->defined) {
        auto_free char *name = xstrndup(*text, strcspn(*text, "="));
        if (holds(*text + strlen(name) + 1, site))
            strings_add_new(out, name);
    }
}

static void add_site(struct pool *pool, const struct site *site)
{
    auto_strings struct strings own = { 0 };
    list_features(pool, site, &own);
    array_each(feature, &own) {
        strings_add_new(&pool->features, *feature);
        if (pool->counts.count < pool->features.count)
            array_push(&pool->counts, 0);
    }
    for (size_t i = 0; i < pool->counts.count; i++)
        pool->counts.items[i] += strings_contain(&own, pool->features.items[i]);
    strings_add_new(&pool->kinds, site->kind);
    pool->sites++;
}

static void add_host(struct pool *pool, struct host_view host)
{
    pool->absent_hosts += !host.site_count;
    if (!host.site_count)
        say("%s is left out: %s", host.name, host.trouble ? host.trouble : "it did not answer");
    for (size_t i = 0; i < host.site_count; i++) {
        const struct site *site = &host.sites[i];
        if (site->fault)
            say("%s%s%s is left out: %s", site->host, site->device ? "/" : "",
                site->device ? site->device : "", site->fault);
        else if (is_chosen(&pool->call->options, site))
            add_site(pool, site);
    }
}

static int print(const struct pool *pool, struct error *err)
{
    auto_strings struct strings common = { 0 }, partial = { 0 };
    for (size_t i = 0; i < pool->counts.count; i++)
        strings_add(pool->counts.items[i] == pool->sites ? &common : &partial,
                    pool->features.items[i]);
    strings_sort(&common);
    strings_sort(&partial);
    auto_free char *left_out = strings_join(&partial, " ");
    if (partial.count && !pool->call->options.quiet)
        say("the pool's devices are not alike; left out, as only some have them: %s\n"
            "pass the same --require here and to the launcher, to keep to one kind",
            left_out);

    struct answer answer;
    struct results_options json_only = { .json = pool->call->options.results.json };
    if (answer_open(&answer, &json_only, err) < 0)
        return COMMAND_MISUSED;
    array_each(feature, &common)
        display_line(&answer.text, "%s", *feature);
    json_auto_t *event = event_create("features");
    json_object_set_new(event, "features", event_strings(&common));
    json_object_set_new(event, "partial", event_strings(&partial));
    json_object_set_new(event, "kinds", event_strings(&pool->kinds));
    answer_add_event(&answer, event);
    return answer_close(&answer, 0, err);
}

static int describe_pool(const struct call *call, const struct dispatch *dispatch,
                         struct error *err)
{
    struct pool pool = { .call = call,
                         .defined = &((const struct features_options *)call->own)->defined };
    for (size_t i = 0; i < dispatch_host_count(dispatch); i++)
        add_host(&pool, dispatch_host(dispatch, i));
    /* An empty list would make lit skip every test, and so a dead pool would look green. */
    int status = pool.sites ? print(&pool, err)
                            : error_set(err, 0, "%s\n'rrun hosts' shows the pool",
                                        pool.absent_hosts == dispatch_host_count(dispatch)
                                            ? "no host answered"
                                            : "no working device matches");
    strings_clear(&pool.features);
    strings_clear(&pool.kinds);
    free(pool.counts.items);
    return status;
}

static void ignore_answer(void *context)
{
    (void)context;
}

static void ignore_notice(void *context, const char *text)
{
    (void)context, (void)text;
}

static int run(const struct call *call, struct error *err)
{
    const struct features_options *own = call->own;
    struct plan_settings plan;
    struct pool_settings pool;
    if (call_refuse_operands(call, err) < 0 || check_definitions(&own->defined, err) < 0 ||
        call_plan_settings(call, &plan, err) < 0 || call_pool_settings(call, &pool, err) < 0)
        return COMMAND_MISUSED;
    plan.in_suite = true;
    struct planner *planner = planner_new(&plan, err);
    struct addresses addresses = { 0 };
    if (!planner)
        return COMMAND_MISUSED;
    int status = COMMAND_MISUSED;
    if (hosts_of_names(call, NULL, &addresses, err) == 0) {
        struct dispatch_settings wait_for_all = { .on_answered = ignore_answer,
                                                  .on_notice = ignore_notice };
        struct dispatch *dispatch = dispatch_new(&addresses, &pool, planner, &wait_for_all);
        dispatch_run(dispatch);
        status = describe_pool(call, dispatch, err);
        dispatch_free(dispatch);
    }
    planner_free(planner);
    return status;
}

const struct command command_features = {
    .name = "features",
    .usage = "[OPTIONS]",
    .summary = "Print the features that all of a pool's devices have, for lit",
    .details = "One a line, with the driver's version as driver-VERSION. It takes the launcher's\n"
               "options, so that one list serves both; --require and --device narrow the pool.",
    .topic = TOPIC_RUN,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_JSON | FOR_REPORTS | FOR_PROGRAM,
    .settings = settings,
    .settings_size = sizeof(struct features_options),
    .run = run,
};
