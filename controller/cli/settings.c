#include "controller/cli/settings.h"

#include "controller/cli/hosts.h"
#include "controller/files/find/counters.h"
#include "proto/calls.h"
#include "proto/layers.h"
#include "proto/levels.h"

static struct file_settings file_settings_of(const struct call *call)
{
    const struct options *options = &call->options;
    return (struct file_settings){
        .cwd = call->cwd,
        .cache_dir = call->cache_dir,
        .private_paths = { call->state_dir, call->consent_dir, options->login.identity,
                           options->login.ssh_key },
        .send = options->send,
        .roots = options->roots,
        .hide = options->hide,
        .collect = options->discard ? (struct strings){ 0 } : options->collect,
        .delta_cache_bytes = options->delta_cache_bytes,
        .discard = options->discard,
        .writes_back = (call->command->groups & FOR_PROGRAM) && !options->discard,
        .shows_counters =
            counters_are_wanted(&call->operands) || counters_are_wanted(&options->send),
        .on_demand = level_at(options->sandbox) != RRUN__ISOLATION__OFF,
        .has_mounts = hosts_have_full_sandbox(call),
        .quiet = options->quiet,
        .verbose = options->verbose,
    };
}

static int check_consent_to_profiles(const struct call *call, struct error *err)
{
    array_each(name, &call->options.profiles) {
        const struct config_section *section = config_find(&call->config, "profile", *name, NULL);
        for (size_t i = 0; section && i < section->items.count; i++)
            if (config_check_variable(section->file, section->line, section->items.items[i],
                                      call->cwd, err) < 0)
                return -1;
    }
    return 0;
}

int call_plan_settings(const struct call *call, struct plan_settings *ret, struct error *err)
{
    const struct options *options = &call->options;
    *ret = (struct plan_settings){
        .files = file_settings_of(call),
        .drivers = options->drivers,
        .images = options->images,
        .env = options->env,
        .secrets = options->secrets,
        .pins = options->pins,
        .pin_unsets = options->pin_unsets,
        .profiles = options->profiles,
        .own_profiles = call->config.profiles.items,
        .own_profile_count = call->config.profiles.count,
        .inherit_env = options->inherit_env,
        .on_pin_conflict = (enum on_conflict)options->on_pin_conflict,
        .timeout_ms = options->timeout_ms,
        .memory_bytes = options->memory_bytes,
        .scratch_bytes = options->scratch_bytes,
        .processes = (uint64_t)options->processes,
        .isolation = level_at(options->sandbox),
        .priority = (int32_t)options->priority,
        .net = options->net,
        .jit_cache = options->jit_cache,
        .core = options->core,
        .no_evidence = options->no_evidence,
        .quiet = options->quiet,
    };
    ret->files.has_chosen_driver = options->drivers.count;
    array_each(image, &options->images)
        ret->files.has_image |= !string_is(*image, IMAGE_OF_RUNNER);
    for (size_t i = 0; i < LAYER_AXES; i++) {
        struct layer_axis axis = layer_axis(ret, i);
        if (axis.values->count > 1 && !(call->command->groups & FOR_MATRIX))
            return error_set(err, 0,
                             "--%s is given %zu times, and this runs in only one\n'rrun test' and "
                             "'rrun hunt' try each",
                             axis.name, axis.values->count);
    }
    if (options->discard && call_typed(call, "collect"))
        return error_set(err, 0, "--collect brings files back, so it cannot go with --discard");
    if (allowable_calls_parse(&options->allowed_calls, &ret->allowed_calls, err) < 0)
        return -1;
    return check_consent_to_profiles(call, err);
}

int call_pool_settings(const struct call *call, struct pool_settings *ret, struct error *err)
{
    const struct options *options = &call->options;
    *ret = (struct pool_settings){
        .require = options->require,
        .devices = options->devices,
        .gpus = (int)options->gpus,
        .gpu_memory_bytes = options->gpu_memory_bytes,
        .exclusive = options->exclusive,
        .jobs = (size_t)options->jobs,
        .wait_for_hosts_ms = options->wait_for_hosts_ms,
        .quiet = options->quiet,
        .verbose = options->verbose,
    };
    array_each(text, &ret->require)
        if (expression_evaluate(*text, NULL, err) < 0)
            return error_context(err, "--require");
    return 0;
}

struct results_setup call_results_setup(const struct call *call)
{
    return (struct results_setup){ .options = &call->options.results,
                                   .folder = call->state_dir,
                                   .image = call->options.images.count > 1 ? NULL
                                            : call->options.images.count
                                                ? call->options.images.items[0]
                                                : IMAGE_OF_RUNNER,
                                   .secrets = &call->options.secrets,
                                   .quiet = call->options.quiet,
                                   .verbose = call->options.verbose };
}
