#include "agent/jobs/isolation.h"

#include "base/path.h"
#include "proto/calls.h"
#include "proto/levels.h"

#include <stdlib.h>
#include <sys/utsname.h>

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

static bool is_allowed(const struct agent_config *config, const char *word)
{
    return !config->is_daemon || strings_contain(&config->allow, word);
}

/* Names the strongest of the weaker levels that works here, and of those one that is allowed. */
static char *describe_fault(const struct isolation *isolation, const struct agent_config *config,
                            const struct error *fault)
{
    const char *best = NULL;
    for (int rank = 1; rank < LEVEL_COUNT; rank++) {
        const char *name = level_name(level_at(rank));
        struct error ignored;
        if ((best && !is_allowed(config, name)) ||
            sandbox_prepare(isolation->factory, (enum sandbox_level)level_at(rank), &ignored) < 0)
            continue;
        if (is_allowed(config, name))
            return xformat("%s\nto run with less isolation, ask for it with --sandbox %s",
                           fault->text, name);
        best = name;
    }
    return best ? xformat("%s\nto run with less isolation, put 'allow = %s' in the agent's config, "
                          "and ask for it with --sandbox %s",
                          fault->text, best, best)
                : xstrdup(fault->text);
}

/* A kernel that is new enough refuses an overlay for the file systems of its layers. An NFS server
 * says EACCES, as it knows nothing of a namespace's capabilities. */
static bool is_unfit_folder(const struct error *fault)
{
    struct utsname system;
    return (fault->code == EINVAL || fault->code == EACCES) &&
           strstr(fault->text, "mount overlay") && uname(&system) == 0 &&
           strverscmp(system.release, "5.14") >= 0;
}

static int prepare_full(struct isolation *isolation, struct state *state, struct error *fault)
{
    while (sandbox_prepare(isolation->factory, SANDBOX_FULL, fault) < 0) {
        if (!is_unfit_folder(fault))
            return -1;
        bool is_denied_elsewhere = fault->code == EACCES && isolation->sandbox.upper_dir;
        isolation->sandbox.upper_dir = state_move_scratch(state);
        if (!isolation->sandbox.upper_dir && is_denied_elsewhere)
            return -1;
        if (!isolation->sandbox.upper_dir)
            return error_set(fault, 0,
                             "the full sandbox cannot be had here: the file system of %s cannot "
                             "hold an overlay, and /var/tmp and /tmp are no help\n"
                             "give the agent a folder on a local disk, or a container's volume, "
                             "with --state or XDG_CACHE_HOME",
                             state->path);
    }
    return 0;
}

void isolation_open(struct isolation *isolation, const struct agent_config *config,
                    struct state *state, const struct devices *devices)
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
    if (prepare_full(isolation, state, &fault) < 0)
        isolation->fault = describe_fault(isolation, config, &fault);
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
    if (is_allowed(config, word))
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
    Rrun__Isolation level = start->isolation;
    if (level_at(level_rank(level)) != level)
        return error_set(err, 0,
                         "this agent does not know the isolation that was asked for\nupgrade it");
    if (level != RRUN__ISOLATION__OFF && check_calls(config, start->allowed_calls, err) < 0)
        return -1;
    if (level == RRUN__ISOLATION__FULL && isolation->fault)
        return error_set(err, 0, "%s", isolation->fault);
    if (level != RRUN__ISOLATION__FULL) {
        auto_free char *flag = xformat("--sandbox %s", level_name(level));
        if (check_allowed(config, level_name(level), flag, err) < 0 ||
            sandbox_prepare(isolation->factory, (enum sandbox_level)level, err) < 0)
            return -1;
    }
    return start->net && level_bars_network(level) ? check_allowed(config, "net", "--net", err) : 0;
}

void isolation_describe(const struct isolation *isolation, const Rrun__Start *start,
                        Rrun__Exit *exit, struct arena *arena)
{
    exit->isolation = start->isolation;
    if (start->isolation != RRUN__ISOLATION__LANDLOCK)
        return;
    auto_strings struct strings gaps = { 0 };
    for (const char *const *gap = sandbox_landlock_gaps(&isolation->sandbox); *gap; gap++)
        strings_add(&gaps, *gap);
    message_set_list(exit, unenforced, arena, &gaps);
}

bool isolation_can_serve(const struct isolation *isolation, const struct agent_config *config)
{
    bool can = !isolation->fault;
    for (int rank = 1; rank < LEVEL_COUNT; rank++)
        can |= is_allowed(config, level_name(level_at(rank)));
    return can;
}
