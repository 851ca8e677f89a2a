#include "controller/cli/config.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/ini.h"
#include "base/lines.h"
#include "base/path.h"
#include "base/words.h"
#include "controller/cli/misplaced.h"
#include "controller/files/find/places.h"
#include "controller/images/images.h"
#include "proto/levels.h"

#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define CONFIG_NAME "rrun.conf"
/* The folder's name holds its format's version. */
#define CONSENT_FOLDER "trusted-1"

static const struct config_file *current_file(const struct config *config)
{
    return &config->files[config->file_count - 1];
}

/* Gives the line's value, with a path made absolute, or NULL. */
static char *read_value(const struct config_file *file, const struct setting *setting,
                        const struct ini_line *line, struct error *err)
{
    if (!*line->value && setting->kind != SETTING_WORDS) {
        error_format(err, 0, "%s has no value; give it one, or leave the line out", line->key);
        return NULL;
    }
    if (!(setting->tags & IS_PATH) && !((setting->tags & IS_LAYER) && image_is_path(line->value)))
        return xstrdup(line->value);
    const char *below_home = string_after(line->value, "~/"), *home = getenv("HOME");
    return below_home && home ? path_join(home, below_home) : path_join(file->folder, line->value);
}

static int split_hosts(const char *at, struct strings *hosts, struct error *err)
{
    /* These may hold commas and blanks of their own, and so take the rest of the line. */
    while (*at && !string_after(at, "exec:") && !string_after(at, "slurm:"))
        if (words_read_item(&at, hosts, err) < 0)
            return -1;
    if (*at)
        strings_add(hosts, at);
    return 0;
}

/* Tried when it is read, so that a bad value is named even if a flag hides it today. */
static int check_default(const struct setting *setting, const char *value, struct error *err)
{
    const char *equals = strchr(value, '=');
    if (equals && (string_is(setting->name, "env") || string_is(setting->name, "pin"))) {
        auto_free char *name = xstrndup(value, (size_t)(equals - value));
        return ini_check_variable(name, equals + 1, err);
    }
    struct options scratch = { 0 };
    int result = setting_apply(setting, &scratch, value, err);
    settings_clear(shared_options, &scratch);
    return result;
}

static int on_default(void *context, const struct ini_line *line, struct error *err)
{
    struct config *config = context;
    if (!line->key)
        return 0;
    const char *key = strcasecmp(line->key, "hosts") == 0 ? "host" : line->key;
    const struct setting *setting = settings_find(shared_options, IN_CONFIG, key, "", err);
    if (!setting && key[1])
        misplaced_explain(config->commands, key, key, err);
    auto_free char *value = setting ? read_value(current_file(config), setting, line, err) : NULL;
    if (!value)
        return -1;
    auto_strings struct strings values = { 0 };
    bool is_hosts = string_is(setting->name, "host");
    if ((is_hosts ? split_hosts(value, &values, err) : check_default(setting, value, err)) < 0)
        return error_context(err, "%s", line->key);
    if (!is_hosts)
        strings_add(&values, value);
    array_each(item, &values)
        array_push(
            &config->defaults,
            (struct config_default){ setting, xstrdup(*item), current_file(config), line->number });
    return 0;
}

static int open_section(struct config *config, const char *kind, const struct ini_line *line,
                        struct error *err)
{
    array_each(other, &config->sections)
        if (other->file == current_file(config) && string_is(other->kind, kind) &&
            string_is(other->name, line->title))
            return error_set(err, 0, "[%s %s] is on line %u already", kind, line->title,
                             other->line);
    array_push(&config->sections, (struct config_section){ .kind = kind,
                                                           .name = xstrdup(line->title),
                                                           .file = current_file(config),
                                                           .line = line->number,
                                                           .sandbox = -1,
                                                           .login.ssh_client = -1 });
    return 0;
}

static struct config_section *current_section(const struct config *config)
{
    return &config->sections.items[config->sections.count - 1];
}

static int on_host(void *context, const struct ini_line *line, struct error *err)
{
    struct config *config = context;
    if (!line->key)
        return open_section(config, "host", line, err);
    struct config_section *host = current_section(config);
    ARRAY(struct setting) keys = { 0 };
    array_push(&keys, (struct setting){ "address", 0, SETTING_TEXT,
                                        offsetof(struct config_section, address) });
    array_push(&keys, (struct setting){ "sandbox", 0, SETTING_CHOICE,
                                        offsetof(struct config_section, sandbox), LEVEL_CHOICES });
    for (const struct setting *setting = shared_options; setting->name; setting++) {
        if (setting->tags & IN_HOST_SECTION) {
            array_push(&keys, *setting);
            keys.items[keys.count - 1].offset += offsetof(struct config_section, login);
        }
    }
    array_push(&keys, (struct setting){ 0 });
    auto_free struct setting *table = keys.items;
    const struct setting *setting = settings_find(table, 0, line->key, "", err);
    auto_free char *value = setting ? read_value(host->file, setting, line, err) : NULL;
    if (!value)
        return -1;
    return setting_apply(setting, host, value, err) < 0 ? error_context(err, "%s", line->key) : 0;
}

static int on_pool(void *context, const struct ini_line *line, struct error *err)
{
    struct config *config = context;
    if (!line->key)
        return open_section(config, "pool", line, err);
    if (strcasecmp(line->key, "hosts") != 0)
        return error_set(err, 0, "unknown setting %.200s; did you mean hosts?", line->key);
    return split_hosts(line->value, &current_section(config)->items, err);
}

static int on_profile(void *context, const struct ini_line *line, struct error *err)
{
    if (!line->key)
        return open_section(context, "profile", line, err);
    if (ini_check_variable(line->key, line->value, err) < 0)
        return -1;
    strings_format(&current_section(context)->items, "%s=%s", line->key, line->value);
    return 0;
}

static int read_file(struct config *config, const char *path, bool trusted, struct error *err)
{
    static const struct ini_section sections[] = { { "defaults", false, on_default },
                                                   { "host", true, on_host },
                                                   { "pool", true, on_pool },
                                                   { "profile", true, on_profile },
                                                   { 0 } };
    for (size_t i = 0; i < config->file_count; i++) {
        if (string_is(config->files[i].path, path)) {
            config->files[i].trusted |= trusted;
            return 0;
        }
    }
    config->files[config->file_count++] =
        (struct config_file){ xstrdup(path), path_parent(path), trusted };
    return ini_read(path, sections, config, err);
}

/* Consent is to the bytes at the path, so a file that a pull has changed needs it again. */
static char *consent_path(const char *path, const char *state_dir)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_field(&text, path);
    if (!state_dir || file_read(AT_FDCWD, path, LINES_FILE_MAX_BYTES, &text) < 0)
        return NULL;
    struct digest digest = digest_of(text.data, text.size);
    return xformat("%s/" CONSENT_FOLDER "/%s", state_dir, digest_to_hex(&digest).text);
}

int config_trust(const char *path, const char *state_dir, struct error *err)
{
    auto_free char *consent = consent_path(path, state_dir);
    if (!consent)
        return error_set(err, errno, "cannot read %s", path);
    auto_free char *folder = path_parent(consent), *note = xformat("%s\n", path);
    if (folder_make_durably(folder, 0700) < 0 ||
        file_replace_durably(consent, note, strlen(note), 0600) < 0)
        return error_set(err, errno, "cannot write to %s", folder);
    return 0;
}

int config_require_trust(const struct config_file *file, unsigned line, const char *deed,
                         struct error *err)
{
    if (file->trusted)
        return 0;
    return error_set(err, 0,
                     "%s:%u: a config file in a checkout may not %s without your consent\n"
                     "read the file, then run 'rrun trust', or name it with --config",
                     file->path, line, deed);
}

bool config_holds_path(const struct config_file *file, const char *path)
{
    /* A file that is yet to be made lies where its folder does, unless a dangling link is there. */
    struct stat info;
    auto_free char *parent = path_parent(path), *checkout = realpath(file->folder, NULL);
    auto_free char *real = realpath(lstat(path, &info) == 0 ? path : parent, NULL);
    return real && checkout && path_below(real, checkout);
}

static bool leads_outside(const struct config_file *file, const char *word, const char *cwd)
{
    /* A test may start in any folder, so nothing says where such a path ends. */
    if (string_matches_any(word, (const char *[]){ "..", "../*", "*/..", "*/../*", NULL }))
        return true;
    auto_free char *path = path_join(cwd, word), *real = realpath(path, NULL);
    if (real && place_is_system(real))
        return false;
    auto_free char *parent = path_parent(path);
    return (real || (access(parent, F_OK) == 0 && !string_is(parent, "/"))) &&
           !config_holds_path(file, path);
}

int config_check_variable(const struct config_file *file, unsigned line, const char *assignment,
                          const char *cwd, struct error *err)
{
    auto_strings struct strings words = { 0 };
    if (!file->trusted)
        strings_split(&words, assignment + strcspn(assignment, "="), "=:;, \t");
    array_each(word, &words) {
        auto_free char *deed = xformat("name %s, outside that checkout,", *word);
        if (leads_outside(file, *word, cwd))
            return config_require_trust(file, line, deed, err);
    }
    return 0;
}

/* Anybody can leave a file in a folder such as /tmp. */
static bool is_planted(const char *folder, const struct stat *file)
{
    struct stat info;
    return file->st_uid != geteuid() && file->st_uid != 0 && stat(folder, &info) == 0 &&
           (info.st_mode & S_ISVTX);
}

char *config_find_nearest(const char *cwd)
{
    auto_free char *folder = xstrdup(cwd);
    for (;;) {
        struct stat info;
        char *path = path_join(folder, CONFIG_NAME);
        if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && !is_planted(folder, &info))
            return path;
        free(path);
        if (string_is(folder, "/"))
            return NULL;
        char *parent = path_parent(folder);
        free(folder);
        folder = parent;
    }
}

char *config_user_path(void)
{
    return folder_xdg("XDG_CONFIG_HOME", ".config", "rrun/" CONFIG_NAME);
}

int config_load(struct config *config, const char *named, const char *cwd, const char *state_dir,
                struct error *err)
{
    auto_free char *first = named ? path_join(cwd, named) : config_find_nearest(cwd);
    auto_free char *consent = first && !named ? consent_path(first, state_dir) : NULL;
    if (first &&
        read_file(config, first, named || (consent && access(consent, F_OK) == 0), err) < 0)
        return -1;
    auto_free char *users = config_user_path();
    const char *others[] = { users, "/etc/rrun/" CONFIG_NAME };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] && access(others[i], F_OK) == 0 &&
            read_file(config, others[i], true, err) < 0)
            return -1;
    array_each(section, &config->sections)
        if (config_find(config, "profile", section->name, NULL) == section)
            array_push(&config->profiles,
                       (struct profile){ section->name, strings_list(&section->items) });
    return 0;
}

const struct config_section *config_find(const struct config *config, const char *kind,
                                         const char *name, struct error *err)
{
    struct suggestion suggestion = { .typed = name };
    array_each(section, &config->sections) {
        if (!string_is(section->kind, kind))
            continue;
        if (string_is(section->name, name))
            return section;
        suggestion_offer(&suggestion, section->name);
    }
    if (err && suggestion.best)
        error_format(err, 0, "there is no %s '%s'; did you mean '%s'?", kind, name,
                     suggestion.best);
    else if (err)
        error_format(err, 0,
                     "there is no %s '%s'\nadd [%s %s] to " CONFIG_NAME
                     ", or name the file with --config",
                     kind, name, kind, name);
    return NULL;
}

void config_clear(struct config *config)
{
    for (size_t i = 0; i < config->file_count; i++) {
        free(config->files[i].path);
        free(config->files[i].folder);
    }
    array_each(entry, &config->defaults)
        free(entry->value);
    array_each(section, &config->sections) {
        struct options login_only = { .login = section->login };
        settings_clear(shared_options, &login_only);
        strings_clear(&section->items);
        free(section->name);
        free(section->address);
    }
    free(config->defaults.items);
    free(config->sections.items);
    free(config->profiles.items);
    *config = (struct config){ 0 };
}
