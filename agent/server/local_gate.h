/* The daemon's door for the host's own users: a Unix socket, to which an agent that was started
 * over ssh relays its stream. The kernel says who is at the other end. */
#pragma once

#include "agent/server/connection.h"
#include "agent/server/listener.h"

#include <sys/types.h>

/* `*ret` stays NULL if the config asks for no socket, or the default one cannot be had. */
int local_gate_open(struct connections *connections, struct listener **ret, struct error *err);
void local_gate_close(struct listener *listener);

/* Sets `*ret_fd` to a connection to the host's daemon, or to -1 if there is none. */
int local_gate_dial(const struct agent_config *config, int *ret_fd, struct error *err);
/* Copies between stdin, stdout and the daemon until that hangs up. */
void local_gate_relay(int daemon_fd);

/* The name in /etc/passwd, or else "uid-N". */
char *local_user_name(uid_t uid);
