/* The TCP connection to an SSH server, for either client. */
#pragma once

#include "controller/links/ssh/config.h"

/* Blocks until it is connected. Gives a descriptor that does not block, or -1. */
int socket_open(const struct ssh_config *config, struct error *err);

/* ssh leaves Nagle's algorithm on during the login, which costs it a delayed ACK of 40 ms. This
 * adds the options, and sets the variables, that make it take its socket from rrun. It is for a
 * config with no proxy, master or address to bind, and does nothing if ssh might then act
 * otherwise. */
void socket_offer_to_openssh(const struct ssh_config *config, struct strings *argv);
/* Gives false unless ssh has started this process for that socket. */
bool socket_helper_main(int argc, int *ret_status);
