/* What the user's SSH config says about one host. */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "controller/links/ssh/ssh.h"

struct ssh_config {
    const struct ssh_settings *settings;
    bool has_openssh;
    struct strings lines; /* "key value"; the first with a key counts */
    const char *user, *port;
    char *host_name;
};

/* Asks `ssh -G`. Where there is no ssh, it reads the plain Host blocks of the user's file. */
int ssh_config_load(const struct ssh_settings *settings, struct ssh_config *ret, struct error *err);
void ssh_config_clear(struct ssh_config *config);

/* NULL if the key is not set, or is "none". */
const char *ssh_config_get(const struct ssh_config *config, const char *key);
bool ssh_config_has(const struct ssh_config *config, const char *key);
bool ssh_config_is_on(const struct ssh_config *config, const char *key, bool by_default);
/* Expands ~, %-tokens and ${VARIABLES}. NULL if it holds one that is not known. */
char *ssh_config_expand(const struct ssh_config *config, const char *text);

/* Each adds expanded paths. What was named on rrun's command line comes first. */
void ssh_config_named_files(const struct ssh_config *config, const char *key,
                            struct strings *paths);
void ssh_config_own_files(const struct ssh_config *config, struct strings *paths);
void ssh_config_identity_files(const struct ssh_config *config, struct strings *paths);
/* Gives false if a name cannot be expanded. */
bool ssh_config_known_hosts_files(const struct ssh_config *config, struct strings *user_paths,
                                  struct strings *global_paths);

enum ssh_unknown_key {
    SSH_UNKNOWN_KEY_REFUSE,
    SSH_UNKNOWN_KEY_ASK,
    SSH_UNKNOWN_KEY_ACCEPT
};
enum ssh_unknown_key ssh_config_on_unknown_key(const struct ssh_config *config);
bool ssh_config_may_ask(const struct ssh_config *config);
/* ConnectTimeout, or else rrun's own. 0 is none. */
uint64_t ssh_config_timeout_ms(const struct ssh_config *config);
/* Whether any of its files has a Match exec. */
bool ssh_config_uses_shell(const struct ssh_config *config);

/* Adds "ssh" and the options that say which config, user and port are meant. */
void ssh_config_start_command(const struct ssh_settings *settings, struct strings *argv);

/* OpenSSH's pattern lists: * and ? are wild, and a match with a pattern after ! rules all out. */
bool ssh_patterns_match(const char *patterns, const char *name);
