#include "controller/cli/call.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "controller/cli/misplaced.h"
#include "controller/images/images.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Where a setting's value came from. Lower is stronger; config file N is FROM_FILE + N. */
enum {
    FROM_FLAG = 1,
    FROM_VARIABLE,
    FROM_FILE
};

struct settler {
    struct call *call;
    size_t hosts_source; /* --host and --pool are one choice */
};

static bool chooses_hosts(const struct setting *setting)
{
    return string_is(setting->name, "host") || string_is(setting->name, "pool");
}

static bool is_list(const struct setting *setting)
{
    return setting->kind == SETTING_LIST || setting->kind == SETTING_WORDS;
}

static void *field_of(struct options *options, const struct setting *setting)
{
    return (char *)options + setting->offset;
}

/* Lists gather from every source. Anything else takes the strongest. */
static bool claim(struct settler *settler, const struct setting *setting, size_t source)
{
    size_t *holder = chooses_hosts(setting) ? &settler->hosts_source
                                            : &settler->call->sources[setting - shared_options];
    bool gathers = is_list(setting) && !chooses_hosts(setting) && !(setting->tags & IS_LAYER);
    if (*holder && *holder < source && !gathers)
        return false;
    *holder = source;
    return true;
}

static int apply(struct call *call, const struct setting *setting, const char *value,
                 struct error *err)
{
    if (!string_is(setting->name, "host") || string_after(value, "exec:") ||
        string_after(value, "slurm:"))
        return setting_apply(setting, &call->options, value, err);
    strings_split(&call->options.hosts, value, ", \t");
    return 0;
}

static int apply_variables(struct settler *settler, struct error *err)
{
    for (const struct setting *setting = shared_options; setting->name; setting++) {
        /* Every test has RRUN_HOST, and a test may itself call rrun. */
        if ((!(setting->tags & IN_CONFIG) && !string_is(setting->name, "config")) ||
            string_is(setting->name, "host"))
            continue;
        auto_free char *name = xformat("RRUN_%s", setting->name);
        for (char *letter = name; *letter; letter++)
            *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
        const char *value = getenv(name);
        if (value && *value && claim(settler, setting, FROM_VARIABLE) &&
            apply(settler->call, setting, value, err) < 0)
            return error_context(err, "%s", name);
    }
    return 0;
}

static int check_consent(const struct config_default *entry, const char *cwd, struct error *err)
{
    const char *name = entry->setting->name;
    auto_free char *deed = NULL;
    bool is_layer = entry->setting->tags & IS_LAYER;
    if (is_layer && string_is(entry->value, IMAGE_OF_CALLER))
        deed = xstrdup("serve this machine's system folders");
    else if (entry->setting->tags & NEEDS_TRUST)
        deed = xformat("set '%s'", name);
    else if (((entry->setting->tags & STAYS_IN_CHECKOUT) ||
              (is_layer && image_is_path(entry->value))) &&
             !config_holds_path(entry->file, entry->value))
        deed = xformat("set '%s' to %s, outside that checkout,", name, entry->value);
    else if (string_is(name, "env") && !strchr(entry->value, '='))
        deed = xformat("pass your variable %s", entry->value);
    else if (string_is(name, "env") || string_is(name, "pin"))
        return config_check_variable(entry->file, entry->line, entry->value, cwd, err);
    else if (string_is(name, "host") &&
             (strstr(entry->value, "exec:") || strstr(entry->value, "slurm:")))
        deed = xstrdup("run a local command");
    return deed ? config_require_trust(entry->file, entry->line, deed, err) : 0;
}

static int apply_config(struct settler *settler, struct error *err)
{
    struct call *call = settler->call;
    array_each(entry, &call->config.defaults) {
        size_t source = FROM_FILE + (size_t)(entry->file - call->config.files);
        if (!(entry->setting->tags & (call->command->groups | FOR_ANY)) ||
            !claim(settler, entry->setting, source))
            continue;
        /* `rrun trust` must work in the very checkout that it is for. */
        if (!entry->file->trusted && string_is(call->command->name, "trust"))
            continue;
        if (string_is(entry->setting->name, "pool") &&
            !config_find(&call->config, "pool", entry->value, err))
            return error_context(err, "%s:%u", entry->file->path, entry->line);
        if (check_consent(entry, call->cwd, err) < 0 ||
            apply(call, entry->setting, entry->value, err) < 0)
            return -1;
    }
    return 0;
}

static void make_absolute(const char *cwd, char **path)
{
    char *absolute = *path ? path_join(cwd, *path) : NULL;
    free(*path);
    *path = absolute;
}

static void make_paths_absolute(struct call *call)
{
    for (const struct setting *setting = shared_options; setting->name; setting++) {
        void *field = field_of(&call->options, setting);
        if ((setting->tags & IS_PATH) && setting->kind == SETTING_TEXT)
            make_absolute(call->cwd, field);
        else if (setting->tags & IS_PATH)
            array_each(path, (struct strings *)field)
                make_absolute(call->cwd, path);
    }
}

/* A CI secret often holds a key where its path is wanted, and any later error would quote it. */
static int refuse_pasted_keys(const struct login *login, struct error *err)
{
    const char *name = login->identity && strstr(login->identity, "-----BEGIN") ? "identity"
                       : login->ssh_key && strstr(login->ssh_key, "-----BEGIN") ? "ssh-key"
                                                                                : NULL;
    return name ? error_set(
                      err, 0,
                      "--%s, or its variable, holds a key where the path of a file belongs\n"
                      "write the key to a file that only you can read, and give that file's path",
                      name)
                : 0;
}

/* lit and CI containers often leave no HOME, or one that cannot be written to. */
static char *own_folder(const struct call *call, const char *variable, const char *fallback)
{
    if (call->options.home)
        return xstrdup(call->options.home);
    const char *home = getenv("HOME");
    bool unusable = !getenv(variable) && home && access(home, W_OK) < 0;
    char *folder = unusable ? NULL : folder_xdg(variable, fallback, "rrun");
    return folder ? folder : folder_private("/tmp", "rrun");
}

static int find_own_folders(struct call *call, struct error *err)
{
    make_paths_absolute(call);
    free(call->state_dir);
    free(call->cache_dir);
    call->state_dir = own_folder(call, "XDG_STATE_HOME", ".local/state");
    call->cache_dir = own_folder(call, "XDG_CACHE_HOME", ".cache");
    if (!call->state_dir || !call->cache_dir)
        return error_set(err, 0,
                         "there is no home folder and no usable /tmp\nname a folder for rrun's "
                         "files with --home");
    return 0;
}

static int settle(struct call *call, struct error *err)
{
    struct settler settler = { .call = call };
    for (const struct setting *setting = shared_options; setting->name; setting++) {
        if (!call_typed(call, setting->name))
            continue;
        claim(&settler, setting, FROM_FLAG);
        if (is_list(setting))
            strings_add_all(field_of(&call->typed_lists, setting),
                            field_of(&call->options, setting));
    }
    if (!(call->cwd = getcwd(NULL, 0)))
        return error_set(err, errno, "cannot find the working folder");
    call->config.commands = call->commands;
    /* Consent is looked up before a config file can move the folder that holds it. */
    if (apply_variables(&settler, err) < 0 || refuse_pasted_keys(&call->options.login, err) < 0 ||
        find_own_folders(call, err) < 0 ||
        config_load(&call->config, call->options.config, call->cwd, call->state_dir, err) < 0)
        return -1;
    call->consent_dir = xstrdup(call->state_dir);
    return apply_config(&settler, err) < 0 ? -1 : find_own_folders(call, err);
}

/* A mistake elsewhere in a launcher string must reach the log too, or every `not rrun` passes. */
static void find_fault_log(struct options *options, char **words)
{
    const char *path = getenv("RRUN_FAULT_LOG");
    for (; *words && !string_is(*words, "--"); words++) {
        const char *joined = string_after(*words, "--fault-log=");
        path = joined ? joined : string_is(*words, "--fault-log") ? words[1] : path;
    }
    if (!options->fault_log && path && *path)
        options->fault_log = xstrdup(path);
}

int call_open(struct call *call, const struct command *command, char **words, bool *ret_wants_help,
              struct error *err)
{
    call->command = command;
    call->own = xalloc(command->settings_size + 1);
    options_init(&call->options);
    auto_free char *own_path = process_own_path(),
                   *folder = path_parent(own_path ? own_path : "/usr/bin/rrun");
    call->agent_path = path_join(folder, "rrun-agent");

    struct command_line line = { .tags = command->groups | FOR_ANY,
                                 .own_table = command->settings,
                                 .own_target = call->own,
                                 .stop_at_operand = command->takes_program };
    auto_strings struct strings adapted = { 0 };
    if (command->adapt_words)
        command->adapt_words(words, &adapted);
    int result = settings_parse(shared_options, &call->options,
                                adapted.count ? adapted.items : words, &line, err);
    if (*line.refused)
        misplaced_explain(call->commands, line.refused + strspn(line.refused, "-"), line.refused,
                          err);
    call->operands = line.operands;
    call->given = line.given;
    *ret_wants_help = line.wants_help;
    if (result == 0 && !line.wants_help)
        result = settle(call, err);
    if (result < 0 && (command->groups & FOR_PROGRAM))
        find_fault_log(&call->options, words);
    return result;
}

bool call_typed(const struct call *call, const char *option)
{
    return strings_contain(&call->given, option);
}

bool call_overrides(const struct call *call, const char *option, const struct config_file *file)
{
    const struct setting *setting = shared_options;
    while (!string_is(setting->name, option))
        setting++;
    size_t source = call->sources[setting - shared_options];
    return source && source < FROM_FILE + (size_t)(file - call->config.files);
}

bool call_names_hosts(const struct call *call)
{
    return call_typed(call, "host") || call_typed(call, "pool");
}

int call_refuse_operands(const struct call *call, struct error *err)
{
    return call->operands.count ? error_set(err, 0, "unexpected argument '%s'\nname a host with -H",
                                            call->operands.items[0])
                                : 0;
}

void call_close(struct call *call)
{
    settings_clear(shared_options, &call->options);
    settings_clear(shared_options, &call->typed_lists);
    if (call->command->settings)
        settings_clear(call->command->settings, call->own);
    strings_clear(&call->operands);
    strings_clear(&call->given);
    config_clear(&call->config);
    free(call->own);
    free(call->cwd);
    free(call->state_dir);
    free(call->consent_dir);
    free(call->cache_dir);
    free(call->agent_path);
}
