/* Running a command over SSH. This is the only header here that other folders use. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#include <sys/types.h>

enum ssh_client {
    SSH_CLIENT_AUTO,
    SSH_CLIENT_LIBSSH2,
    SSH_CLIENT_OPENSSH
};

enum {
    SSH_EXIT_FAILED = 255,
};

/* Both clients say this when a server hangs up before its greeting, as sshd does while it has too
 * many logins pending. Another try may succeed. */
#define SSH_TURNED_AWAY "kex_exchange_identification"

/* Who can be asked about a host key or for a passphrase. */
struct ssh_asker {
    const char *terminal; /* its path; NULL if nobody can be asked */
    pid_t pid;            /* a question is withdrawn when this process ends */
};

struct ssh_settings {
    const char *user; /* NULL leaves it to the SSH config */
    const char *host;
    int port;                               /* -1 leaves it to the SSH config */
    const char *key, *known_hosts, *config; /* absolute paths, or NULL for the user's usual ones */
    enum ssh_client client;
    struct ssh_asker asker;
    uint64_t connect_timeout_ms;
    bool verbose;
};

/* This process, if it is in the foreground of a terminal. The path is in static storage. */
struct ssh_asker ssh_asker_here(void);
/* Whether a login is waiting for an answer on this process's terminal. */
bool ssh_question_is_open(void);
/* Withdraws this process's questions, and allows no more: what is typed is now a program's. */
void ssh_stop_asking(void);

/* Adds CHILD_SSH's arguments that follow its parent's id. */
void ssh_describe_child(const struct ssh_settings *settings, struct strings *arguments);
/* CHILD_SSH. Logs in, has the login shell run the command that it receives on this process's stdin,
 * stdout and stderr, and exits as that does. If the login fails, it writes the cause and the next
 * step to stderr, with no prefix, and exits with SSH_EXIT_FAILED. */
int ssh_child_main(char **arguments);

/* The name or address that the config has SSH connect to, or NULL. */
char *ssh_host_name(const struct ssh_settings *settings, struct error *err);
/* Adds the files that a login would depend on, whether or not they exist. */
void ssh_list_files(const struct ssh_settings *settings, struct strings *credentials,
                    struct strings *known_hosts);

/* The system's ssh starts rrun to ask its questions and to get its socket. main() calls this first;
 * it gives false if this process is not such a call, and otherwise sets the exit status. */
bool ssh_helper_main(int argc, char **argv, int *ret_status);
