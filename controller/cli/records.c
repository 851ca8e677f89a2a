#include "controller/cli/records.h"

#include "controller/cli/hosts.h"
#include "controller/cli/settings.h"

int call_find_runner(const struct call *call, const char *host, struct recorded *ret,
                     struct error *err)
{
    addresses_clear(&ret->runner);
    if (hosts_add(&ret->runner, call, host, err) < 0)
        return -1;
    ret->address = arena_strdup(&ret->arena, host);
    /* A Slurm address stands for a node, which has a name of its own. */
    ret->host = ret->runner.list.items[0].name;
    return 0;
}

int call_open_runner(const struct call *call, const char *host, struct recorded *ret,
                     struct error *err)
{
    return call_find_runner(call, host, ret, err) < 0
               ? -1
               : recorded_ask(ret, &(struct strings){ 0 }, err);
}

int call_open_job(const struct call *call, const char *text, struct recorded *ret,
                  struct error *err)
{
    const char *at = strchr(text, '@');
    ret->job = arena_copy(&ret->arena, text, strcspn(text, "@"));
    if (at)
        return call_open_runner(call, at + 1, ret, err);
    __attribute__((cleanup(addresses_clear))) struct addresses addresses = { 0 };
    if (hosts_of_call(call, &addresses, err) < 0)
        return -1;
    auto_buffer struct buffer answers = { 0 };
    bool all_answered = true;
    array_each(address, &addresses.list) {
        if (call_open_runner(call, address->name, ret, err) == 0)
            return 0;
        all_answered &= err->code == ENOENT;
        buffer_format(&answers, "\n%.*s", (int)strcspn(err->text, "\n"), err->text);
    }
    if (addresses.list.count > 1)
        error_format(err, 0, "no host gave a record of job %s%s", ret->job, buffer_text(&answers));
    err->code = all_answered ? ENOENT : 0;
    return -1;
}

int call_check_replay(const struct call *call, struct error *err)
{
    static const char *const about_files[] = { "send", "root", "hide" };
    for (size_t i = 0; i < COUNT_OF(about_files); i++)
        if (call_typed(call, about_files[i]))
            return error_set(err, 0,
                             "--%s does not apply to a recorded job, whose files are the recorded "
                             "ones\nto try other files, run the program itself",
                             about_files[i]);
    return 0;
}

int call_replay_settings(const struct call *call, struct replay_settings *ret,
                         struct pool_settings *ret_pool, struct error *err)
{
    struct call as_typed = *call; /* borrows everything */
    struct options *options = &as_typed.options;
    const struct options *typed = &call->typed_lists;
    options->env = typed->env;
    options->pins = typed->pins;
    options->pin_unsets = typed->pin_unsets;
    options->profiles = typed->profiles;
    options->require = typed->require;
    options->drivers = typed->drivers;
    options->images = typed->images;
    options->send = options->roots = (struct strings){ 0 };
    options->inherit_env &= call_typed(call, "inherit-env");
    if (!call_typed(call, "gpus"))
        options->gpus = -1;

    *ret = (struct replay_settings){
        .typed = { .timeout = call_typed(call, "timeout"),
                   .memory = call_typed(call, "memory"),
                   .scratch = call_typed(call, "scratch"),
                   .processes = call_typed(call, "processes"),
                   .on_pin_conflict = call_typed(call, "on-pin-conflict"),
                   .sandbox = call_typed(call, "sandbox"),
                   .jit_cache = call_typed(call, "jit-cache"),
                   .net = call_typed(call, "net"),
                   .allow_call = call_typed(call, "allow-call"),
                   .gpus = call_typed(call, "gpus"),
                   .secrets = typed->secrets },
    };
    return call_plan_settings(&as_typed, &ret->plan, err) < 0
               ? -1
               : call_pool_settings(&as_typed, ret_pool, err);
}
