/* Shell scripts that set hosts up, run over SSH logins, several at a time, or on this machine. */
#pragma once

#include "base/buffer.h"
#include "controller/links/address.h"

struct remote_script {
    const struct address *login; /* `local` or SSH; NULL leaves this script out */
    bool as_root;                /* if need be by sudo, which over SSH must ask for nothing */
    struct buffer text;          /* it gets the path of an agent as $1 */

    bool has_failed; /* it did not exit with 0, and `err` says why */
    struct error err;
    struct strings lines; /* what it printed */
};

struct remote_scripts {
    ARRAY(struct remote_script) list;
};

/* The result holds until the next is added. */
struct remote_script *remote_scripts_add(struct remote_scripts *scripts,
                                         const struct address *login, bool as_root) NEVER_NULL;
/* Adds the line NAME=VALUE. */
void remote_script_set(struct remote_script *script, const char *name, const char *value);
/* Runs the loop until all have ended. */
void remote_scripts_run(struct remote_scripts *scripts);
void remote_scripts_clear(struct remote_scripts *scripts);
#define auto_remote_scripts __attribute__((cleanup(remote_scripts_clear)))
