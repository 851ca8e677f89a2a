/* The texts of the scripts for `rrun install`, `rrun uninstall` and `rrun doctor --fix`. */
#pragma once

#include "controller/links/install/remote.h"

struct daemon_setup {
    bool on_ipv6;
    int port;
    const char *identity; /* the text of the runner's */
    const char *level;    /* a weaker sandbox that the daemon is to allow, or NULL */
};

/* These two are about the system's service if the script runs as root, and else about the user's
 * daemon. They print lines for the user. */
void script_install(struct remote_script *script, const struct daemon_setup *setup);
/* It prints nothing if nothing is installed. */
void script_uninstall(struct remote_script *script);

/* It changes nothing, but prints the commands by which root would mend what it can of the
 * `failing` checks, with their reasons as comments. */
void script_find_remedies(struct remote_script *script, const char *failing);
