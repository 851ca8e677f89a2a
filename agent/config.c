#include "agent/config.h"

#include "agent/jobs/slots.h"
#include "base/ini.h"
#include "base/path.h"

#include <stdlib.h>
#include <unistd.h>

#define AGENT(field) offsetof(struct agent_config, field)
#define DEVICE(field) offsetof(struct device_config, field)

enum {
    ANY = FOR_SERVE | FOR_STDIO,
    COUNT_MAX = 65536
};

/* clang-format off */
const struct setting agent_settings[] = {
    { "listen", 0, SETTING_TEXT, AGENT(listen), "ADDR:PORT",
      "Numeric address to listen on; port 0 picks a free one", FOR_SERVE },
    { "identity", 0, SETTING_TEXT, AGENT(identity), "FILE",
      "This runner's identity, from 'rrun pki issue'", FOR_SERVE },
    { "state", 0, SETTING_TEXT, AGENT(state), "DIR", "Folder for the file cache", ANY },
    { "config", 0, SETTING_TEXT, AGENT(path), "FILE", "Default: " AGENT_CONFIG_PATH, ANY },
    { "slots", 0, SETTING_NUMBER, AGENT(slots), "N",
      "Tests at once; default: one per CPU", ANY, 1, COUNT_MAX },
    { "shares", 0, SETTING_NUMBER, AGENT(shares), "N",
      "Tests at once on each GPU; default: 1", ANY, 1, COUNT_MAX },
    { "features", 0, SETTING_WORDS, AGENT(features), "WORDS", "Features of this host", ANY },
    { "allow", 0, SETTING_WORDS, AGENT(allow), "WORDS",
      "What a job may loosen: net, no-namespaces, off", FOR_SERVE },
    { "discover", 0, SETTING_TEXT, AGENT(discover), "DIR|no",
      "Where sys/, proc/ and dev/ show the GPUs; default: /", ANY },
    { "system", 0, SETTING_WORDS, AGENT(system), "PATHS",
      "More of the runner's folders for tests to read", ANY },
    { "hide", 0, SETTING_WORDS, AGENT(hide), "PATHS", "Paths in system folders to mask", ANY },
    { "cache-size", 0, SETTING_SIZE, AGENT(cache_bytes), "SIZE", "Default: 20G", ANY },
    { "memory", 0, SETTING_SIZE, AGENT(memory_bytes), "SIZE", "Most memory for a test", ANY },
    { "scratch", 0, SETTING_SIZE, AGENT(scratch_bytes), "SIZE", "Most that a test may write", ANY },
    { "processes", 0, SETTING_NUMBER, AGENT(processes), "N",
      "Most processes and threads for a test", ANY, 1, INT32_MAX },
    { 0 },
};

static const struct setting device_settings[] = {
    { "nodes", 0, SETTING_WORDS, DEVICE(nodes) },
    { "shares", 0, SETTING_NUMBER, DEVICE(shares), .least = 1, .most = COUNT_MAX },
    { "features", 0, SETTING_WORDS, DEVICE(features) },
    { "model", 0, SETTING_TEXT, DEVICE(model) },
    { "driver", 0, SETTING_TEXT, DEVICE(driver) },
    { 0 },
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
        if (!string_among(*word, (const char *[]){ "net", "no-namespaces", "off", NULL }))
            return error_set(err, 0, "allow: '%s' is not net, no-namespaces or off", *word);
    return check_paths(&config->system, err) < 0 ? -1 : check_paths(&config->hide, err);
}

static int on_agent_line(void *context, const struct ini_line *line, struct error *err)
{
    if (line->key && strcasecmp(line->key, "config") == 0)
        return error_set(err, 0, "a config file cannot name another");
    if (line->key && settings_apply_key(agent_settings, context, line->key, line->value, err) < 0)
        return -1;
    return check_lists(context, err);
}

static int on_variable_line(void *context, const struct ini_line *line, struct error *err)
{
    (void)err;
    struct agent_config *config = context;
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
        if (settings_apply_key(device_settings, device, line->key, line->value, err) < 0)
            return -1;
        return check_paths(&device->nodes, err);
    }
    array_each(device, &config->devices)
        if (string_is(device->id, line->title))
            return error_set(err, 0, "[device %s] is there twice", line->title);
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
    *config = (struct agent_config){ .shares = 1, .cache_bytes = 20ULL << 30 };
    if ((path || access(AGENT_CONFIG_PATH, F_OK) == 0) &&
        ini_read(path ? path : AGENT_CONFIG_PATH, sections, config, err) < 0)
        return -1;
    if (settings_parse(agent_settings, config, words, line, err) < 0 ||
        check_lists(config, err) < 0)
        return -1;
    if (line->operands.count)
        return error_set(err, 0, "unexpected argument '%s'", line->operands.items[0]);
    return environment_resolve(&config->environment, RRUN__ON_PIN_CONFLICT__REFUSE, &config->arena,
                               err);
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
