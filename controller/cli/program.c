#include "controller/cli/program.h"

#include "base/words.h"
#include "controller/cli/hosts.h"
#include "controller/cli/settings.h"
#include "proto/layers.h"

int call_run_program(const struct call *call, struct planner *planner,
                     const struct program *program, const struct pool_settings *pool,
                     const char *only_host, struct error *err)
{
    const struct options *options = &call->options;
    const struct results_options *wanted = &options->results;
    auto_buffer struct buffer line = { 0 };
    const char *const name[] = { program_name(program), NULL };
    const char *const *words = program->request.words ? program->request.words : name;
    list_each(word, words) {
        buffer_add_text(&line, line.size ? " " : "");
        words_quote(&line, *word);
    }
    struct program_settings settings = {
        .planner = planner,
        .pool = pool,
        .ending = { options->fault_log, options->quiet,
                    options->on_pin_conflict == ON_CONFLICT_SKIP },
        .link_timeout_ms = options->link_timeout_ms,
        .cache_folder = call->cache_dir,
        .test_name = buffer_text(&line),
        .stdout_is_taken = string_is(wanted->json, "-") || string_is(wanted->junit, "-") ||
                           string_is(wanted->html, "-"),
    };
    if (wanted->json || wanted->junit || wanted->html || wanted->run_name) {
        struct results_setup setup = call_results_setup(call);
        setup.title = settings.test_name;
        if (program->request.start)
            setup.image = start_image_name(program->request.start);
        setup.console = CONSOLE_SILENT;
        if (!(settings.results = results_open(&setup, err)))
            return COMMAND_MISUSED;
        results_set_total(settings.results, 1);
    }
    struct addresses addresses = { 0 };
    if (hosts_of_names(call, only_host ? (const char *[]){ only_host, NULL } : NULL, &addresses,
                       err) == 0)
        return program_run(program, &settings, &addresses);
    if (settings.results)
        results_cancel(settings.results);
    return COMMAND_MISUSED;
}

int call_run_command(const struct call *call, const struct program *program,
                     const struct strings *env, struct error *err)
{
    struct plan_settings plan;
    struct pool_settings pool;
    if (call_plan_settings(call, &plan, err) < 0 || call_pool_settings(call, &pool, err) < 0)
        return COMMAND_MISUSED;
    plan.env = *env;
    struct planner *planner = planner_new(&plan, err);
    if (!planner)
        return COMMAND_MISUSED;
    int status = call_run_program(call, planner, program, &pool, NULL, err);
    planner_free(planner);
    return status;
}
