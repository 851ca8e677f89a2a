/* Reaching an agent over SSH. This is the only header here that other folders use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum ssh_client {
    SSH_CLIENT_AUTO,
    SSH_CLIENT_LIBSSH2,
    SSH_CLIENT_OPENSSH
};

struct ssh_settings {
    const char *user; /* NULL leaves it to the SSH config */
    const char *host;
    int port;                               /* -1 leaves it to the SSH config */
    const char *key, *known_hosts, *config; /* absolute paths, or NULL for the user's usual ones */
    enum ssh_client client;
    const char *terminal;   /* the path of the caller's terminal, for questions; NULL without one */
    const char *agent_path; /* the rrun-agent that is installed beside rrun */
    uint64_t connect_timeout_ms;
    bool verbose;
};

/* Runs in a child process of its own, in its own session, and may block. Logs in, uploads the
 * agent if the host lacks it, starts it, and carries its stream on stdin and stdout, which are one
 * socket. On failure it writes the cause and the next step to stderr, with no prefix, and exits.
 * SIGTERM, or the other end of the socket closing, ends it at any point. */
_Noreturn void ssh_carry(const struct ssh_settings *settings);

/* The system's ssh asks its questions by starting rrun as SSH_ASKPASS. main() calls this first;
 * it gives false if this process is not such a call, and otherwise sets the exit status. */
bool ssh_askpass_main(int argc, char **argv, int *ret_status);
