/* The host's part of `rrun install`. */
#pragma once

#include "controller/links/address.h"

struct remote_setup {
    bool as_system, on_ipv6;
    int port;
    const char *identity; /* the text of the runner's */
};

/* Starts a daemon over the SSH login, and adds what the user should know about it to `notes`. */
int remote_install(const struct address *login, const struct remote_setup *setup,
                   struct strings *notes, struct error *err);
