/* One login with libssh2. Everything here may block. */
#pragma once

#include "controller/links/ssh/config.h"
#include "controller/links/ssh/known_hosts.h"

#include <libssh2.h>

struct ssh_login {
    const struct ssh_config *config;
    bool has_fallback; /* the system's ssh takes over where libssh2 cannot serve */
    bool cannot_serve; /* the failure is one that the system's ssh might not have */
    bool is_direct;    /* the config names no proxy, master or the like */
    char *ending;      /* why the connection has ended; NULL while it lasts */
    struct known_hosts known;
    struct strings known_hosts_paths; /* the user's own; a new key goes into the first */
    int socket_fd;
    LIBSSH2_SESSION *session;

    /* See tunnel.c. */
    struct buffer unsent;
    bool queues_sends, received;
};

/* Each needs the one before. */
int login_prepare(struct ssh_login *login, struct error *err);
int login_connect(struct ssh_login *login, struct error *err);
int login_check_host_key(struct ssh_login *login, struct error *err);
int login_authenticate(struct ssh_login *login, struct error *err);
/* Carries the command's streams to their end, and gives its exit status, or -1. */
int login_run(struct ssh_login *login, const char *command, struct error *err);
void login_clear(struct ssh_login *login);

/* For login_prepare(): reads known_hosts and sets the host key algorithms to match. */
int login_prepare_host_key(struct ssh_login *login, struct error *err);
/* For login_prepare(): leaves the login to ssh if libssh2 has no key to offer. */
int login_prepare_keys(struct ssh_login *login, struct error *err);
/* For login_prepare(): takes the socket's reads and writes over from libssh2, and sets `ending`. */
void login_prepare_tunnel(struct ssh_login *login);
/* Why the connection has ended, or else libssh2's last error. */
const char *login_last_error(const struct ssh_login *login);
