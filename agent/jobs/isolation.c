#include "agent/jobs/isolation.h"

#include "base/path.h"
#include "proto/calls.h"

#include <stdlib.h>

bool isolation_shows(const struct isolation *isolation, const char *path)
{
    return path_below_any(path, strings_list(&isolation->sandbox.system_paths));
}

static void show(struct isolation *isolation, const struct strings *paths)
{
    array_each(path, paths)
        if (path_is_clean(*path) && (*path)[1] && !isolation_shows(isolation, *path))
            strings_add(&isolation->sandbox.system_paths, *path);
}

static void list_hidden(const struct agent_config *config, const struct state *state,
                        struct strings *paths)
{
    strings_add_all(paths, &config->hide);
    strings_add(paths, state->path);
    strings_add(paths, "/etc/rrun");
    if (config->socket && path_is_clean(config->socket))
        strings_add(paths, config->socket);
    auto_free char *identity = config->identity ? realpath(config->identity, NULL) : NULL;
    if (identity)
        strings_add(paths, identity);
}

void isolation_open(struct isolation *isolation, const struct agent_config *config,
                    const struct state *state, const struct devices *devices)
{
    struct sandbox_config *sandbox = &isolation->sandbox;
    sandbox->work_dir = state->work_path;
    sandbox->no_fuse = !config->fuse;
    sandbox->scratch_on_disk = config->scratch_on_disk;
    auto_strings struct strings library_folders = { 0 };
    agent_config_list_library_folders(config, &library_folders);
    sandbox_add_default_system_paths(sandbox);
    show(isolation, &config->system);
    show(isolation, &library_folders);
    list_hidden(config, state, &sandbox->hidden_paths);
    array_each(device, &devices->list)
        array_each(node, &device->nodes)
            strings_add_new(&sandbox->device_nodes, *node);

    isolation->factory = sandbox_factory_new(sandbox);
    struct error fault;
    if (sandbox_prepare(isolation->factory, SANDBOX_FULL, &fault) < 0)
        isolation->fault = xstrdup(fault.text);
}

void isolation_close(struct isolation *isolation)
{
    sandbox_factory_free(isolation->factory);
    strings_clear(&isolation->sandbox.system_paths);
    strings_clear(&isolation->sandbox.hidden_paths);
    strings_clear(&isolation->sandbox.device_nodes);
    free(isolation->fault);
}

static int check_allowed(const struct agent_config *config, const char *word, const char *flag,
                         struct error *err)
{
    if (!config->is_daemon || strings_contain(&config->allow, word))
        return 0;
    return error_set(
        err, 0,
        "this runner does not allow %s\nits admin can add '%s' to 'allow' in the agent's config",
        flag, word);
}

static int check_calls(const struct agent_config *config, uint32_t calls, struct error *err)
{
    auto_strings struct strings names = { 0 };
    if (!allowable_calls_list(calls, &names))
        return error_set(err, 0, "this agent does not know a name in --allow-call\nupgrade it");
    array_each(name, &names) {
        auto_free char *flag = xformat("--allow-call %s", *name);
        if (check_allowed(config, *name, flag, err) < 0)
            return -1;
    }
    return 0;
}

int isolation_check(const struct isolation *isolation, const struct agent_config *config,
                    const Rrun__Start *start, struct error *err)
{
    if (start->isolation != RRUN__ISOLATION__OFF &&
        check_calls(config, start->allowed_calls, err) < 0)
        return -1;
    switch (start->isolation) {
    case RRUN__ISOLATION__FULL:
        if (isolation->fault)
            return error_set(err, 0, "%s", isolation->fault);
        return start->net ? check_allowed(config, "net", "--net", err) : 0;
    case RRUN__ISOLATION__NO_NAMESPACES:
        if (check_allowed(config, "no-namespaces", "--sandbox no-namespaces", err) < 0)
            return -1;
        return sandbox_prepare(isolation->factory, SANDBOX_NO_NAMESPACES, err);
    case RRUN__ISOLATION__OFF:
        return check_allowed(config, "off", "--sandbox off", err);
    default:
        return error_set(err, 0,
                         "this agent does not know the isolation that was asked for\nupgrade it");
    }
}
