#include "agent/config/config.h"

#include "agent/config/device_set.h"
#include "base/ini.h"
#include "base/path.h"
#include "base/units.h"
#include "proto/calls.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#define AGENT(field) offsetof(struct agent_config, field)
#define DEVICE(field) offsetof(struct device_config, field)
#define MINUTE_MS 60000ULL
#define HOUR_MS (60 * MINUTE_MS)
#define HEX "[0-9a-fA-F]"

enum {
    ANY = FOR_SERVE | FOR_STDIO,
    COUNT_MAX = 65536
};

/* clang-format off */
const struct setting agent_settings[] = {
    { "config", 0, SETTING_TEXT, AGENT(path), "FILE", "Default: " AGENT_CONFIG_PATH, ANY },
    { "listen", 0, SETTING_TEXT, AGENT(listen), "ADDR:PORT",
      "Numeric address to listen on; port 0 picks a free one", FOR_SERVE | NEEDS_RESTART },
    { "identity", 0, SETTING_TEXT, AGENT(identity), "FILE",
      "This runner's identity, from 'rrun pki issue'", FOR_SERVE | NEEDS_RESTART },
    { "state", 0, SETTING_TEXT, AGENT(state), "DIR",
      "Folder for the file cache and the records", ANY | NEEDS_RESTART },
    { "socket", 0, SETTING_TEXT, AGENT(socket), "PATH|no",
      "Where stdio agents reach the daemon; default: " AGENT_SOCKET_PATH, ANY | NEEDS_RESTART },
    { "metrics", 0, SETTING_TEXT, AGENT(metrics), "ADDR:PORT",
      "Serve Prometheus metrics there", FOR_SERVE | NEEDS_RESTART },

    { "slots", 0, SETTING_NUMBER, AGENT(slots), "N",
      "Tests at once; default: the CPUs or the shares, whichever are more", ANY, 1, COUNT_MAX },
    { "shares", 0, SETTING_NUMBER, AGENT(shares), "N",
      "Tests at once on each GPU; default: 1", ANY, 1, COUNT_MAX },
    { "features", 0, SETTING_WORDS, AGENT(features), "WORDS", "Features of this host", ANY },
    { "discover", 0, SETTING_TEXT, AGENT(discover), "DIR|no",
      "Where sys/, proc/ and dev/ show the GPUs; default: /", ANY | NEEDS_RESTART },
    { "granted", 0, SETTING_TEXT, AGENT(granted), "N,...|none",
      "Use only these GPUs of a scheduler's, and no daemon", FOR_STDIO },
    { "check", 0, SETTING_TEXT, AGENT(check), "COMMAND", "Fails if the GPU is sick", ANY },
    { "reset", 0, SETTING_TEXT, AGENT(reset), "COMMAND", "Resets a quarantined GPU", ANY },
    { "check-interval", 0, SETTING_TIME, AGENT(check_interval_ms), "TIME",
      "Time between checks, or 0; default: 10m", ANY },
    { "check-timeout", 0, SETTING_TIME, AGENT(check_timeout_ms), "TIME",
      "Longest that a check or reset may take, or 0; default: 1m", ANY },
    { "kernel-log", 0, SETTING_TEXT, AGENT(kernel_log), "FILE|no",
      "Where GPU errors appear; default: /dev/kmsg", ANY | NEEDS_RESTART },

    { "allow", 0, SETTING_WORDS, AGENT(allow), "WORDS",
      "What a job may loosen: net, a level for --sandbox, and names for --allow-call", FOR_SERVE },
    { "admins", 0, SETTING_WORDS, AGENT(admins), "USERS",
      "Unix users who are admins over ssh, besides root", FOR_SERVE },
    { "max-priority", 0, SETTING_NUMBER, AGENT(max_priority), "N",
      "Highest priority for all but admins; default: 10", FOR_SERVE, 0, INT32_MAX },
    { "max-reservation", 0, SETTING_TIME, AGENT(max_reservation_ms), "TIME",
      "Longest reservation for all but admins; default: 4h", FOR_SERVE },
    { "ageing", 0, SETTING_TIME, AGENT(ageing_ms), "TIME",
      "The wait that is worth a step of priority; default: 1m", FOR_SERVE },

    { "system", 0, SETTING_WORDS, AGENT(system), "PATHS",
      "More of the runner's folders for tests to read", ANY | NEEDS_RESTART },
    { "hide", 0, SETTING_WORDS, AGENT(hide), "PATHS",
      "Paths in system folders to mask", ANY | NEEDS_RESTART },
    { "fuse", 0, SETTING_SWITCH, AGENT(fuse), NULL,
      "Serve files on demand by FUSE; on unless --fuse=no", ANY | NEEDS_RESTART },
    { "scratch-on-disk", 0, SETTING_SWITCH, AGENT(scratch_on_disk), NULL,
      "Keep what tests write in the state folder, not in memory", ANY | NEEDS_RESTART },
    { "memory", 0, SETTING_SIZE, AGENT(memory_bytes), "SIZE", "Most memory for a test", ANY },
    { "scratch", 0, SETTING_SIZE, AGENT(scratch_bytes), "SIZE", "Most that a test may write", ANY },
    { "processes", 0, SETTING_NUMBER, AGENT(processes), "N",
      "Most processes and threads for a test", ANY, 1, INT32_MAX },
    { "cache-size", 0, SETTING_SIZE, AGENT(cache_bytes), "SIZE",
      "Room for the file cache; default: 20G", ANY },
    { "jit-cache-size", 0, SETTING_SIZE, AGENT(jit_cache_bytes), "SIZE",
      "Room for the kernels that --jit-cache keeps, or 0; default: 4G", ANY },
    { "records-size", 0, SETTING_SIZE, AGENT(records_bytes), "SIZE",
      "Room for job records and their files, or 0; default: 4G", ANY },
    { "records-time", 0, SETTING_TIME, AGENT(records_ms), "TIME",
      "How long job records are kept; default: 14d", ANY },
    { 0 },
};

static const struct setting device_settings[] = {
    { "nodes", 0, SETTING_WORDS, DEVICE(nodes) },
    { "pci", 0, SETTING_TEXT, DEVICE(pci) },
    { "shares", 0, SETTING_NUMBER, DEVICE(shares), .least = 1, .most = COUNT_MAX },
    { "memory", 0, SETTING_LARGE_SIZE, DEVICE(memory_bytes) },
    { "whole", 0, SETTING_SWITCH, DEVICE(whole) },
    { "features", 0, SETTING_WORDS, DEVICE(features) },
    { "model", 0, SETTING_TEXT, DEVICE(model) },
    { "driver", 0, SETTING_TEXT, DEVICE(driver) },
    { "check", 0, SETTING_TEXT, DEVICE(check) },
    { "reset", 0, SETTING_TEXT, DEVICE(reset) },
    { 0 },
};

static const struct agent_config defaults = {
    .shares = 1, .max_priority = 10, .fuse = true, .jit_cache_bytes = 4ULL << 30,
    .cache_bytes = 20ULL << 30, .records_bytes = 4ULL << 30, .records_ms = 14 * 24 * HOUR_MS,
    .check_interval_ms = 10 * MINUTE_MS, .check_timeout_ms = MINUTE_MS,
    .ageing_ms = MINUTE_MS, .max_reservation_ms = 4 * HOUR_MS,
};
/* clang-format on */

static int check_paths(const struct strings *paths, struct error *err)
{
    array_each(path, paths)
        if (!path_is_clean(*path) || string_is(*path, "/"))
            return error_set(err, 0, "'%s' must be an absolute path below /, with no closing slash",
                             *path);
    return 0;
}

static int check_lists(const struct agent_config *config, struct error *err)
{
    array_each(word, &config->allow)
        if (!string_among(*word,
                          (const char *[]){ "net", "landlock", "no-namespaces", "off", NULL }) &&
            !string_among(*word, allowable_calls))
            return error_set(
                err, 0,
                "allow: '%s' is not net, landlock, no-namespaces, off, " ALLOWABLE_CALLS_TEXT,
                *word);
    return check_paths(&config->system, err) < 0 ? -1 : check_paths(&config->hide, err);
}

/* These settings take a path or "no", which may be spelled as any switch is. */
static int settle_paths(struct agent_config *config, struct error *err)
{
    char **paths[] = { &config->discover, &config->socket, &config->kernel_log };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        bool is_on;
        if (*paths[i] && units_parse_switch(*paths[i], &is_on, err) == 0) {
            free(*paths[i]);
            *paths[i] = is_on ? NULL : xstrdup("no");
        }
    }
    if (config->discover && !string_is(config->discover, "no") &&
        access(config->discover, X_OK) < 0)
        return error_set(err, errno, "discover: cannot look for GPUs in '%s'", config->discover);
    return 0;
}

static int on_agent_line(void *context, const struct ini_line *line, struct error *err)
{
    if (line->key && strcasecmp(line->key, "config") == 0)
        return error_set(err, 0, "a config file cannot name another");
    if (line->key && strcasecmp(line->key, "granted") == 0)
        return error_set(err, 0, "--granted is only for the command line");
    if (line->key && settings_apply_key(agent_settings, context, line->key, line->value, err) < 0)
        return -1;
    return check_lists(context, err);
}

static int on_variable_line(void *context, const struct ini_line *line, struct error *err)
{
    struct agent_config *config = context;
    if (line->key && ini_check_variable(line->key, line->value, err) < 0)
        return -1;
    bool pinned = string_is(line->section, "pins");
    if (line->key)
        array_push(
            &config->environment.variables,
            variable_new(&config->arena, line->key, line->value,
                         pinned ? RRUN__VARIABLE__LAYER__RUNNER_PIN : RRUN__VARIABLE__LAYER__RUNNER,
                         pinned ? "the runner's [pins]" : "the runner's [env]"));
    return 0;
}

static int on_device_line(void *context, const struct ini_line *line, struct error *err)
{
    struct agent_config *config = context;
    if (line->key) {
        struct device_config *device = &config->devices.items[config->devices.count - 1];
        bool is_on;
        if (strcasecmp(line->key, "memory") == 0 &&
            units_parse_switch(line->value, &is_on, err) == 0) {
            device->ignores_memory = !is_on;
            device->memory_bytes = 0;
            return 0;
        }
        if (settings_apply_key(device_settings, device, line->key, line->value, err) < 0)
            return -1;
        if (device->pci &&
            fnmatch(HEX HEX HEX HEX "*:" HEX HEX ":" HEX HEX ".[0-7]", device->pci, 0) != 0)
            return error_set(err, 0, "pci: '%s' is not an address like 0000:03:00.0", device->pci);
        return check_paths(&device->nodes, err);
    }
    array_each(device, &config->devices)
        if (string_is(device->id, line->title))
            return error_set(err, 0, "[device %s] is there twice", line->title);
    if (strpbrk(line->title, ", \t"))
        return error_set(err, 0, "a device's name can have no comma and no blank");
    if (config->devices.count == DEVICES_MAX)
        return error_set(err, 0, "a host can have at most %d devices", DEVICES_MAX);
    array_push(&config->devices, (struct device_config){ .id = xstrdup(line->title) });
    return 0;
}

int agent_config_load(struct agent_config *config, char **words, struct command_line *line,
                      struct error *err)
{
    static const struct ini_section sections[] = { { "agent", false, on_agent_line },
                                                   { "env", false, on_variable_line },
                                                   { "pins", false, on_variable_line },
                                                   { "device", true, on_device_line },
                                                   { 0 } };
    /* The first pass only finds the config file. */
    if (settings_parse(agent_settings, config, words, line, err) < 0)
        return -1;
    auto_free char *path = config->path ? xstrdup(config->path) : NULL;
    agent_config_clear(config);
    *config = defaults;
    config->words = words;
    config->is_daemon = line->tags == FOR_SERVE;
    if ((path || access(AGENT_CONFIG_PATH, F_OK) == 0) &&
        ini_read(path ? path : AGENT_CONFIG_PATH, sections, config, err) < 0)
        return -1;
    if (settings_parse(agent_settings, config, words, line, err) < 0 ||
        check_lists(config, err) < 0 || settle_paths(config, err) < 0)
        return -1;
    if (line->operands.count)
        return error_set(err, 0, "unexpected argument '%s'", line->operands.items[0]);
    return environment_resolve(&config->environment, RRUN__ON_PIN_CONFLICT__REFUSE, &config->arena,
                               err);
}

int agent_config_reload(const struct agent_config *old, struct agent_config *ret, struct error *err)
{
    struct command_line line = { .tags = FOR_SERVE };
    int result = agent_config_load(ret, old->words, &line, err);
    strings_clear(&line.operands);
    strings_clear(&line.given);
    return result;
}

void agent_config_keep_fixed(const struct agent_config *old, struct agent_config *fresh,
                             struct strings *names)
{
    for (const struct setting *setting = agent_settings; setting->name; setting++)
        if ((setting->tags & NEEDS_RESTART) && setting_copy(setting, old, fresh))
            strings_add(names, setting->name);
}

void agent_config_list_library_folders(const struct agent_config *config, struct strings *folders)
{
    const char *search_path = environment_get(&config->environment, "LD_LIBRARY_PATH");
    strings_split(folders, search_path ? search_path : "", ":");
}

void agent_config_clear(struct agent_config *config)
{
    array_each(device, &config->devices) {
        settings_clear(device_settings, device);
        free(device->id);
    }
    free(config->devices.items);
    settings_clear(agent_settings, config);
    environment_clear(&config->environment);
    arena_clear(&config->arena);
    *config = (struct agent_config){ 0 };
}
