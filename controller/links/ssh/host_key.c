/* Whether the server is the one that the user means. */
#include "controller/links/ssh/login.h"

#include "controller/links/ssh/prompt.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void offer_type(const struct ssh_login *login, const char *type, struct strings *offered)
{
    const char *usable = key_type_algorithms(type);
    const char *allowed = ssh_config_get(login->config, "hostkeyalgorithms");
    auto_strings struct strings names = { 0 };
    strings_split(&names, usable ? usable : "", ",");
    array_each(name, &names)
        if (!allowed || strchr("+^", *allowed) ||
            ssh_patterns_match(allowed + (*allowed == '-'), *name) == (*allowed != '-'))
            strings_add_new(offered, *name);
}

static int read_known_hosts(struct ssh_login *login, struct error *err)
{
    const struct ssh_config *config = login->config;
    const char *alias = ssh_config_get(config, "hostkeyalias");
    known_hosts_init(&login->known, alias ? alias : config->host_name, alias ? "22" : config->port);
    auto_strings struct strings paths = { 0 };
    if (!ssh_config_known_hosts_files(config, &login->known_hosts_paths, &paths)) {
        login->cannot_serve = true;
        return error_set(err, 0, "cannot expand the name of a known_hosts file in the SSH config");
    }
    strings_add_all(&paths, &login->known_hosts_paths);
    array_each(path, &paths)
        if (known_hosts_read(&login->known, *path, err) < 0)
            return -1;
    return 0;
}

/* A server shows one of its keys, and so it is asked first for those that are known. */
int login_prepare_host_key(struct ssh_login *login, struct error *err)
{
    static const char *const types[] = { "ssh-ed25519", "ecdsa-sha2-nistp256",
                                         "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa" };
    if (read_known_hosts(login, err) < 0)
        return -1;
    auto_strings struct strings offered = { 0 };
    const struct known_key *plain = NULL, *authority = NULL;
    array_each(entry, &login->known.keys) {
        if (entry->kind == KNOWN_AUTHORITY)
            authority = entry;
        if (entry->kind == KNOWN_PLAIN) {
            plain = entry;
            offer_type(login, entry->type, &offered);
        }
    }
    login->cannot_serve = true;
    if (authority && (login->has_fallback || !offered.count))
        return error_set(err, 0, "libssh2 cannot check the host certificate that %s calls for",
                         authority->place);
    if (plain && !offered.count)
        return error_set(err, 0, "libssh2 %s cannot check the %s host key at %s",
                         libssh2_version(0), plain->type, plain->place);
    array_each(entry, &login->known.keys)
        if (entry->kind == KNOWN_WITHOUT_PORT)
            offer_type(login, entry->type, &offered);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        offer_type(login, types[i], &offered);
    auto_free char *list = strings_join(&offered, ",");
    if (libssh2_session_method_pref(login->session, LIBSSH2_METHOD_HOSTKEY, list))
        return error_set(err, 0, "libssh2 cannot honour HostKeyAlgorithms");
    login->cannot_serve = false;
    return 0;
}

static bool user_accepts(const struct ssh_login *login, const char *type, const char *fingerprint)
{
    auto_free char *question =
        xformat("rrun: the host key of %s is not known.\nIts %s fingerprint is %s\n"
                "Trust it and continue connecting (yes/no/[fingerprint])? ",
                login->known.name, type, fingerprint);
    for (const char *text = question;; text = "Please type 'yes', 'no' or the fingerprint: ") {
        auto_forget char *answer = prompt_ask(&login->config->settings->asker, text, false);
        const char *word = answer ? string_trim(answer) : "";
        if (strcasecmp(word, "yes") == 0 || string_is(word, fingerprint))
            return true;
        if (!*word || strcasecmp(word, "no") == 0)
            return false;
    }
}

static int settle_unknown(const struct ssh_login *login, struct public_key key, const char *type,
                          const char *fingerprint, struct error *err)
{
    enum ssh_unknown_key policy = ssh_config_on_unknown_key(login->config);
    const char *path = strings_list(&login->known_hosts_paths)[0];
    if (policy == SSH_UNKNOWN_KEY_REFUSE ||
        (policy == SSH_UNKNOWN_KEY_ASK && !user_accepts(login, type, fingerprint)))
        return error_set(err, 0,
                         "the host key of %s is unknown: %s %s\n"
                         "if that is the host's key, add it to %s, or accept it on a terminal",
                         login->known.name, type, fingerprint, path ? path : "known_hosts");
    bool hashed = ssh_config_is_on(login->config, "hashknownhosts", false);
    /* As with ssh, an accepted key serves this once even if it cannot be stored. */
    if (path && known_hosts_append(&login->known, path, key, hashed, err) < 0)
        dprintf(STDERR_FILENO, "%s\n", err->text);
    return 0;
}

int login_check_host_key(struct ssh_login *login, struct error *err)
{
    struct public_key key = { 0 };
    key.data = libssh2_session_hostkey(login->session, &key.size, NULL);
    if (!key.data)
        return error_set(err, 0, "the server showed no host key");
    auto_free char *type = public_key_type(key), *fingerprint = public_key_fingerprint(key);
    const char *place;
    enum known_verdict verdict = known_hosts_judge(&login->known, key, &place);
    if (verdict == HOST_KEY_REVOKED)
        return error_set(err, 0,
                         "the host key of %s is revoked by %s: %s %s\n"
                         "the host needs a new key; tell its admin",
                         login->known.name, place, type, fingerprint);
    if (verdict == HOST_KEY_CHANGED)
        return error_set(err, 0,
                         "the host key of %s has changed: it is now %s %s\n"
                         "somebody may be posing as the host; if it did get a new key, remove the "
                         "old one at %s",
                         login->known.name, type, fingerprint, place);
    return verdict == HOST_KEY_KNOWN ? 0 : settle_unknown(login, key, type, fingerprint, err);
}
