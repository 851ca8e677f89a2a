#include "controller/links/ssh/config.h"

#include "base/files.h"
#include "base/lines.h"
#include "base/path.h"
#include "base/process.h"
#include "base/units.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    RESOLVE_TIMEOUT_MS = 30000 /* Match exec and CanonicalizeHostname can take a while */
};

bool ssh_patterns_match(const char *patterns, const char *name)
{
    auto_strings struct strings list = { 0 };
    strings_split(&list, patterns, ", \t");
    bool matched = false;
    array_each(pattern, &list) {
        bool negated = **pattern == '!';
        auto_buffer struct buffer glob = { 0 };
        for (const char *at = *pattern + negated; *at; at++)
            buffer_format(&glob, "%s%c", strchr("[\\", *at) ? "\\" : "", *at);
        if (fnmatch(buffer_text(&glob), name, FNM_CASEFOLD) != 0)
            continue;
        if (negated)
            return false;
        matched = true;
    }
    return matched;
}

static const char *value_in(const char *line, const char *key)
{
    size_t size = strlen(key);
    return strncasecmp(line, key, size) == 0 && line[size] == ' ' ? line + size + 1 : NULL;
}

static const char *first_value(const struct ssh_config *config, const char *key)
{
    array_each(line, &config->lines)
        if (value_in(*line, key))
            return value_in(*line, key);
    return NULL;
}

bool ssh_config_has(const struct ssh_config *config, const char *key)
{
    return first_value(config, key) != NULL;
}

const char *ssh_config_get(const struct ssh_config *config, const char *key)
{
    const char *value = first_value(config, key);
    return value && strcasecmp(value, "none") != 0 ? value : NULL;
}

bool ssh_config_is_on(const struct ssh_config *config, const char *key, bool by_default)
{
    const char *value = ssh_config_get(config, key);
    return value ? !ssh_patterns_match("no,false,off", value) : by_default;
}

/* ssh goes by the password file, not by $HOME. */
static const char *local_account(bool home)
{
    const struct passwd *entry = getpwuid(getuid());
    if (entry)
        return home ? entry->pw_dir : entry->pw_name;
    return getenv(home ? "HOME" : "USER");
}

static const char *token_value(const struct ssh_config *config, char token)
{
    switch (token) {
    case '%':
        return "%";
    case 'd':
        return local_account(true);
    case 'u':
        return local_account(false);
    case 'h':
        return config->host_name ? config->host_name : config->settings->host;
    case 'n':
        return config->settings->host;
    case 'p':
        return config->port;
    case 'r':
        return config->user;
    default:
        return NULL;
    }
}

char *ssh_config_expand(const struct ssh_config *config, const char *text)
{
    auto_buffer struct buffer out = { 0 };
    for (const char *at = text; *at; at++) {
        const char *value = (char[]){ *at, 0 }, *closing = strchr(at, '}');
        if (at == text && string_after(at, "~/")) {
            value = local_account(true);
        } else if (*at == '%') {
            value = token_value(config, *++at);
        } else if (string_after(at, "${") && closing) {
            auto_free char *name = xstrndup(at + 2, (size_t)(closing - at - 2));
            value = getenv(name);
            at = closing;
        }
        if (!value)
            return NULL;
        buffer_add_text(&out, value);
    }
    return xstrdup(buffer_text(&out));
}

static void add_expanded(const struct ssh_config *config, const char *text, struct strings *paths)
{
    auto_free char *path = string_is(text, "none") ? NULL : ssh_config_expand(config, text);
    if (path)
        strings_add_new(paths, path);
}

void ssh_config_named_files(const struct ssh_config *config, const char *key, struct strings *paths)
{
    array_each(line, &config->lines)
        if (value_in(*line, key))
            add_expanded(config, value_in(*line, key), paths);
}

static void read_lines(const char *path, struct strings *lines)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read(AT_FDCWD, path, LINES_FILE_MAX_BYTES, &text) == 0)
        strings_split(lines, buffer_text(&text), "\r\n");
}

/* ssh follows Include at most this deep. */
enum {
    INCLUDE_DEPTH_MAX = 16
};

static void add_with_includes(const struct ssh_config *config, const char *path, unsigned depth,
                              struct strings *paths)
{
    if (depth > INCLUDE_DEPTH_MAX || strings_contain(paths, path))
        return;
    strings_add(paths, path);
    auto_strings struct strings lines = { 0 };
    read_lines(path, &lines);
    array_each(line, &lines) {
        auto_strings struct strings words = { 0 };
        strings_split(&words, *line, " \t=\"");
        for (size_t i = 1; i < words.count && strcasecmp(words.items[0], "include") == 0; i++) {
            const char *base = strchr("/~", *words.items[i]) ? ""
                               : string_after(path, "/etc/") ? "/etc/ssh/"
                                                             : "~/.ssh/";
            auto_free char *named = xformat("%s%s", base, words.items[i]);
            auto_free char *pattern = ssh_config_expand(config, named);
            glob_t found = { 0 };
            if (pattern && glob(pattern, GLOB_NOCHECK, NULL, &found) == 0)
                for (char **each = found.gl_pathv; *each; each++)
                    add_with_includes(config, *each, depth + 1, paths);
            globfree(&found);
        }
    }
}

void ssh_config_own_files(const struct ssh_config *config, struct strings *paths)
{
    const char *named = config->settings->config;
    auto_free char *usual = named ? NULL : ssh_config_expand(config, "~/.ssh/config");
    add_with_includes(config, named ? named : "/etc/ssh/ssh_config", 0, paths);
    if (usual)
        add_with_includes(config, usual, 0, paths);
}

bool ssh_config_uses_shell(const struct ssh_config *config)
{
    auto_strings struct strings paths = { 0 }, lines = { 0 };
    ssh_config_own_files(config, &paths);
    array_each(path, &paths)
        read_lines(*path, &lines);
    array_each(line, &lines)
        if (fnmatch("match*exec*", string_trim(*line), FNM_CASEFOLD) == 0)
            return true;
    return false;
}

void ssh_config_identity_files(const struct ssh_config *config, struct strings *paths)
{
    static const char *const usual[] = { "~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519" };
    if (config->settings->key)
        strings_add(paths, config->settings->key);
    ssh_config_named_files(config, "identityfile", paths);
    if (!config->settings->key && !ssh_config_has(config, "identityfile"))
        for (size_t i = 0; i < COUNT_OF(usual); i++)
            add_expanded(config, usual[i], paths);
}

/* `ssh -G` puts a blank between two names, and does not quote one that holds a blank. */
static size_t first_name_size(const char *list)
{
    size_t guess = 0;
    for (size_t size = 0; list[size];) {
        size += 1 + strcspn(list + size + 1, " ");
        auto_free char *name = xstrndup(list, size);
        struct stat info;
        if (stat(name, &info) == 0 && !S_ISDIR(info.st_mode))
            guess = size;
        if (!list[size] || size > PATH_MAX || strchr("/~%$", list[size + 1]))
            return guess ? guess : size;
    }
    return 0;
}

static bool add_listed(const struct ssh_config *config, const char *key, const char *by_default,
                       struct strings *paths)
{
    const char *list = ssh_config_has(config, key) ? first_value(config, key) : by_default;
    while (*(list += strspn(list, " "))) {
        auto_free char *name = xstrndup(list, first_name_size(list));
        list += strlen(name);
        /* ssh has expanded the tokens already. */
        bool is_final = config->has_openssh && *name != '~';
        auto_free char *path = is_final ? xstrdup(name) : ssh_config_expand(config, name);
        if (!path)
            return false;
        if (!string_is(path, "none"))
            strings_add_new(paths, path);
    }
    return true;
}

bool ssh_config_known_hosts_files(const struct ssh_config *config, struct strings *user_paths,
                                  struct strings *global_paths)
{
    if (config->settings->known_hosts) {
        strings_add(user_paths, config->settings->known_hosts);
        return true;
    }
    return add_listed(config, "UserKnownHostsFile", "~/.ssh/known_hosts", user_paths) &&
           add_listed(config, "GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts", global_paths);
}

bool ssh_config_may_ask(const struct ssh_config *config)
{
    return config->settings->asker.terminal && !ssh_config_is_on(config, "batchmode", false);
}

uint64_t ssh_config_timeout_ms(const struct ssh_config *config)
{
    const char *text = ssh_config_get(config, "connecttimeout");
    uint64_t ms = 0;
    struct error ignored;
    return text && units_parse_time(text, &ms, &ignored) == 0 && ms
               ? ms
               : config->settings->connect_timeout_ms;
}

enum ssh_unknown_key ssh_config_on_unknown_key(const struct ssh_config *config)
{
    const char *policy = ssh_config_get(config, "stricthostkeychecking");
    if (policy && ssh_patterns_match("accept-new,no,false,off", policy))
        return SSH_UNKNOWN_KEY_ACCEPT;
    return (!policy || ssh_patterns_match("ask", policy)) && ssh_config_may_ask(config)
               ? SSH_UNKNOWN_KEY_ASK
               : SSH_UNKNOWN_KEY_REFUSE;
}

/* ssh expands tokens in a file's name, and splits it at blanks. */
static void add_file_option(struct strings *argv, const char *key, const char *path)
{
    auto_buffer struct buffer option = { 0 };
    buffer_format(&option, "-o%s=\"", key);
    for (const char *at = path; *at; at++)
        buffer_format(&option, "%s%c", *at == '%' ? "%" : strchr("\"\\", *at) ? "\\" : "", *at);
    strings_format(argv, "%s\"", buffer_text(&option));
}

void ssh_config_start_command(const struct ssh_settings *settings, struct strings *argv)
{
    strings_split(argv, "ssh -T", " ");
    if (settings->config)
        strings_format(argv, "-F%s", settings->config);
    if (settings->user)
        strings_format(argv, "-l%s", settings->user);
    if (settings->port >= 0)
        strings_format(argv, "-p%d", settings->port);
    if (settings->key) {
        add_file_option(argv, "IdentityFile", settings->key);
        strings_add(argv, "-oIdentitiesOnly=yes");
    }
    if (settings->known_hosts) {
        add_file_option(argv, "UserKnownHostsFile", settings->known_hosts);
        strings_add(argv, "-oGlobalKnownHostsFile=/dev/null");
    }
    /* A master connection was made with other keys, and checked against other files. */
    if (settings->key || settings->known_hosts)
        strings_add(argv, "-oControlPath=none");
}

static int ask_openssh(struct ssh_config *config, struct error *err)
{
    auto_strings struct strings argv = { 0 };
    auto_buffer struct buffer output = { 0 };
    ssh_config_start_command(config->settings, &argv);
    strings_split(&argv, "-G --", " ");
    strings_add(&argv, config->settings->host);
    if (process_capture(strings_list(&argv), RESOLVE_TIMEOUT_MS, &output, err) < 0)
        return error_context(err, "cannot read the SSH config");
    strings_split(&config->lines, buffer_text(&output), "\n");
    return 0;
}

struct file_reader {
    struct ssh_config *config;
    bool applies;
};

static int on_file_line(void *context, char *line, unsigned number, struct error *err)
{
    (void)number;
    struct file_reader *reader = context;
    size_t key_size = strcspn(line, " \t=");
    char *value = line + key_size + strspn(line + key_size, " \t="), *end = value;
    for (const char *at = value; *at && !(*at == '#' && at > value && isblank(at[-1])); at++)
        if (*at != '"')
            *end++ = *at;
    *end = line[key_size] = 0;

    if (strcasecmp(line, "match") == 0 || (strcasecmp(line, "include") == 0 && reader->applies))
        return error_set(err, 0,
                         "Match and Include need the ssh program, which is not on PATH\n"
                         "install OpenSSH's client, or name a simpler file with --ssh-config");
    if (strcasecmp(line, "host") == 0)
        reader->applies = ssh_patterns_match(value, reader->config->settings->host);
    else if (reader->applies && *line != '#')
        strings_format(&reader->config->lines, "%s %s", line, string_trim(value));
    return 0;
}

static int read_file(struct ssh_config *config, struct error *err)
{
    const struct ssh_settings *settings = config->settings;
    if (settings->user)
        strings_format(&config->lines, "user %s", settings->user);
    if (settings->port >= 0)
        strings_format(&config->lines, "port %d", settings->port);
    if (settings->key)
        strings_add(&config->lines, "identitiesonly yes");
    auto_free char *usual = ssh_config_expand(config, "~/.ssh/config");
    const char *path = settings->config                    ? settings->config
                       : usual && access(usual, F_OK) == 0 ? usual
                                                           : NULL;
    if (path && lines_each(path, on_file_line, &(struct file_reader){ config, true }, err) < 0)
        return -1;
    strings_add(&config->lines, "hostname %h");
    strings_add(&config->lines, "port 22");
    if (local_account(false))
        strings_format(&config->lines, "user %s", local_account(false));
    return 0;
}

static bool is_on_path(const char *program)
{
    auto_strings struct strings folders = { 0 };
    const char *search = getenv("PATH");
    strings_split(&folders, search ? search : "/bin:/usr/bin", ":");
    array_each(folder, &folders) {
        auto_free char *path = path_join(*folder, program);
        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

int ssh_config_load(const struct ssh_settings *settings, struct ssh_config *ret, struct error *err)
{
    /* ssh refuses to run as a user who is not in the password file, as in many containers. */
    *ret = (struct ssh_config){ .settings = settings,
                                .has_openssh = is_on_path("ssh") && getpwuid(getuid()) };
    if ((ret->has_openssh ? ask_openssh(ret, err) : read_file(ret, err)) < 0)
        return -1;
    ret->user = first_value(ret, "user");
    ret->port = first_value(ret, "port");
    const char *name = first_value(ret, "hostname");
    if (name)
        ret->host_name = ret->has_openssh ? xstrdup(name) : ssh_config_expand(ret, name);
    if (!ret->user || !ret->port || !ret->host_name)
        return error_set(err, 0,
                         "cannot tell the user, host name and port from the SSH config\n"
                         "write the host as USER@HOST:PORT");
    return 0;
}

void ssh_config_clear(struct ssh_config *config)
{
    strings_clear(&config->lines);
    free(config->host_name);
    *config = (struct ssh_config){ 0 };
}
