#include "controller/links/keeper/reuse.h"

#include "base/files.h"
#include "base/path.h"
#include "base/process.h"
#include "proto/revoked.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* When a CI job ends, its runner kills the processes that carry its mark. */
static const char *const job_marks[] = { "RUNNER_TRACKING_ID", "JENKINS_NODE_COOKIE", "CI_JOB_ID",
                                         "SLURM_JOB_ID", NULL };

/* The last three choose the account of the usual ProxyCommands. */
static const char *const ssh_variables[] = { "SSH_AUTH_SOCK", "SSH_ASKPASS*", "KRB5*", "AWS_*",
                                             "CLOUDSDK_*",    "TELEPORT_*",   NULL };

static const char *const local_variables[] = {
    "HOME", "XDG_*", "LD_PRELOAD", "OCL_ICD_*", "*_VISIBLE_DEVICES", NULL
};

/* Any variable may steer a command, except those that shells and test runners set for each test. */
static const char *const per_test_variables[] = {
    "_",        "PWD",     "OLDPWD",  "SHLVL",     "ONEAPI_*", "SYCL_*",      "UR_*",
    "ZE_DEBUG", "NEO*",    "GTEST_*", "LIT_*",     "LLVM_*",   "FILECHECK_*", "MALLOC_PERTURB_",
    "MESON_*",  "CTEST_*", "CARGO_*", "NEXTEST_*", "PYTEST_*", NULL
};

static bool is_mentioned(const char *text, const char *name)
{
    for (const char *at = text; (at = strchr(at, '$'));) {
        const char *rest = string_after(at += 1 + (at[1] == '{'), name);
        if (rest && *rest != '_' && !isalnum((unsigned char)*rest))
            return true;
    }
    return false;
}

/* The text that may refer to variables: the command, or the SSH config. */
static char *steering_text(const struct address *address)
{
    if (address->kind != ADDRESS_SSH)
        return xstrdup(address->kind == ADDRESS_EXEC ? address->command : "");
    const char *home = getenv("HOME"), *named = address->login.ssh_config;
    auto_free char *usual = path_join(home ? home : "/", ".ssh/config");
    char *text = file_read_line(AT_FDCWD, named ? named : usual);
    return text ? text : xstrdup("");
}

static bool variable_counts(const struct address *address, const char *name)
{
    if (string_matches_any(name, job_marks))
        return true;
    switch (address->kind) {
    case ADDRESS_SSH:
        return string_matches_any(name, ssh_variables);
    case ADDRESS_LOCAL:
        return string_matches_any(name, local_variables);
    case ADDRESS_EXEC:
        return !string_matches_any(name, per_test_variables);
    default:
        return false;
    }
}

static void add_variables(struct hasher *hasher, const struct address *address)
{
    auto_strings struct strings chosen = { 0 };
    auto_free char *text = steering_text(address);
    for (char **entry = environ; *entry; entry++) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        if (variable_counts(address, name) || is_mentioned(text, name))
            strings_add(&chosen, *entry);
    }
    strings_sort(&chosen);
    array_each(entry, &chosen)
        hasher_add_field(hasher, *entry);
}

static void add_text(struct hasher *hasher, const char *text)
{
    hasher_add_field(hasher, text ? text : "");
}

static void add_content(struct hasher *hasher, const char *path)
{
    auto_free char *text = file_read_line(AT_FDCWD, path);
    add_text(hasher, text);
}

static void add_file_stamp(struct hasher *hasher, const char *path)
{
    struct stat info = { 0 };
    (void)stat(path, &info);
    /* A folder's time says nothing here, and that of a namespace's empty file is arbitrary. */
    bool regular = S_ISREG(info.st_mode) && info.st_size;
    int64_t stamp[] = { (int64_t)info.st_dev, (int64_t)info.st_ino, regular ? info.st_size : 0,
                        regular ? file_time_ns(info.st_ctim) : 0 };
    hasher_add(hasher, stamp, sizeof stamp);
}

/* Who this process is, and which machine, network and files it sees. */
static void add_surroundings(struct hasher *hasher)
{
    static const char *const views[] = { "/proc/self/ns/net", "/proc/self/ns/mnt",
                                         "/proc/self/ns/user", "/proc/self/ns/pid", "/" };
    for (size_t i = 0; i < COUNT_OF(views); i++)
        add_file_stamp(hasher, views[i]);
    add_content(hasher, "/proc/sys/kernel/random/boot_id");
    add_content(hasher, "/proc/self/cgroup");
    int count = LARGER(getgroups(0, NULL), 0);
    auto_free gid_t *groups = xalloc(sizeof *groups * (size_t)(count + 1));
    groups[count] = getgroups(count, groups) < 0 ? 0 : getegid();
    hasher_add(hasher, groups, sizeof *groups * (size_t)(count + 1));
}

/* What an agent on this machine inherits, and passes on to its tests. */
static void add_inheritance(struct hasher *hasher)
{
    static const char *const kept[] = { "Cap*", "NoNewPrivs:*", "Seccomp*", "*_allowed:*", NULL };
    auto_free char *status = file_read_line(AT_FDCWD, "/proc/self/status");
    auto_strings struct strings lines = { 0 };
    strings_split(&lines, status ? status : "", "\n");
    array_each(line, &lines)
        if (string_matches_any(*line, kept))
            add_text(hasher, *line);
    add_content(hasher, "/proc/self/limits");
    hasher_add(hasher, &(int){ getpriority(PRIO_PROCESS, 0) }, sizeof(int));
}

static void split_command(const char *command, struct strings *words)
{
    strings_split(words, command, " \t\n'\"=;|&<>()");
}

static bool depends_on_folder(const char *command)
{
    auto_strings struct strings words = { 0 };
    split_command(command, &words);
    array_each(word, &words)
        if (**word != '/' &&
            (strchr(*word, '/') || strcasestr(*word, "pwd") || access(*word, F_OK) == 0))
            return true;
    return false;
}

struct digest_hex reuse_name(const struct address *address)
{
    const struct login *login = &address->login;
    bool is_ssh = address->kind == ADDRESS_SSH, is_local = address->kind == ADDRESS_LOCAL;
    struct hasher hasher;
    hasher_start(&hasher);
    add_text(&hasher, address->text);
    add_text(&hasher, RRUN_VERSION);
    add_file_stamp(&hasher, "/proc/self/exe");
    add_text(&hasher, address->kind == ADDRESS_TLS ? login->identity : NULL);
    add_text(&hasher, is_ssh ? login->ssh_key : NULL);
    add_text(&hasher, is_ssh ? login->known_hosts : NULL);
    add_text(&hasher, is_ssh ? login->ssh_config : NULL);
    add_text(&hasher, address->kind == ADDRESS_EXEC && depends_on_folder(address->command)
                          ? address->settings.cwd
                          : NULL);
    int64_t numbers[] = { is_ssh ? LARGER(login->ssh_client, SSH_CLIENT_AUTO) : 0,
                          is_local ? address->settings.slots : 0,
                          (int64_t)address->settings.link_timeout_ms };
    hasher_add(&hasher, numbers, sizeof numbers);
    add_surroundings(&hasher);
    if (is_local || address->kind == ADDRESS_EXEC)
        add_inheritance(&hasher);
    add_variables(&hasher, address);

    struct digest all = hasher_finish(&hasher);
    struct digest of_address = digest_of(address->text, strlen(address->text));
    memcpy(all.bytes, of_address.bytes, REUSE_ADDRESS_DIGITS / 2);
    struct digest_hex name = digest_to_hex(&all);
    name.text[REUSE_ADDRESS_DIGITS + 32] = 0;
    return name;
}

static struct digest stamp_of(const struct strings *paths)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(path, paths)
        add_file_stamp(&hasher, *path);
    return hasher_finish(&hasher);
}

void reuse_files_open(struct reuse_files *files, const struct address *address)
{
    *files = (struct reuse_files){ 0 };
    struct strings *paths = &files->credentials;
    strings_add(paths, address->kind == ADDRESS_TLS ? address->login.identity
                                                    : address->settings.agent_path);
    if (address->kind == ADDRESS_SSH) {
        struct ssh_settings settings = address_ssh_settings(address);
        ssh_list_files(&settings, paths, &files->known_hosts);
    } else if (address->kind == ADDRESS_TLS) {
        auto_free char *folder = path_parent(address->login.identity);
        strings_format(paths, "%s/" REVOKED_FILE, folder);
    } else {
        strings_add(paths, "/etc/rrun/agent.conf");
    }
    auto_strings struct strings words = { 0 };
    split_command(address->kind == ADDRESS_EXEC ? address->command : "", &words);
    array_each(word, &words) {
        auto_free char *path = path_join(address->settings.cwd, *word);
        if (access(path, F_OK) == 0)
            strings_add(paths, path);
    }
    files->credentials_stamp = stamp_of(paths);
    reuse_files_note_login(files);
}

void reuse_files_note_login(struct reuse_files *files)
{
    files->known_hosts_stamp = stamp_of(&files->known_hosts);
}

bool reuse_files_unchanged(const struct reuse_files *files)
{
    struct digest credentials = stamp_of(&files->credentials);
    struct digest known_hosts = stamp_of(&files->known_hosts);
    return digest_equal(&credentials, &files->credentials_stamp) &&
           digest_equal(&known_hosts, &files->known_hosts_stamp);
}

void reuse_files_clear(struct reuse_files *files)
{
    strings_clear(&files->credentials);
    strings_clear(&files->known_hosts);
}
