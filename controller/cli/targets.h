/* The hosts that `rrun install` or `rrun uninstall` is about. A runner's section has only its TLS
 * address, so the login that installed it is kept in the state folder:
 *
 *     logins-1/HOST:PORT    the login as it was typed, and on a second line "user" or "system" */
#pragma once

#include "controller/cli/call.h"
#include "controller/links/address.h"

struct install_target {
    char *name;                           /* in the config */
    const struct config_section *section; /* of that name, or NULL */
    const char *url;                      /* its address, if that is a tls:// one */
    struct addresses owned;
    const struct address *login;
    char *installer; /* the login that installed that runner, or NULL if it is not known */
    bool as_system;
};

struct install_targets {
    ARRAY(struct install_target) list;
};

/* From the operands, and from -H and --pool if they were typed. `name` may be NULL. */
int targets_find(const struct call *call, const char *name, bool as_system,
                 struct install_targets *ret, struct error *err);
void targets_clear(struct install_targets *targets);
#define auto_targets __attribute__((cleanup(targets_clear)))

int target_remember(const struct call *call, const struct install_target *target, const char *url,
                    struct error *err);
void target_forget(const struct call *call, const struct install_target *target);
