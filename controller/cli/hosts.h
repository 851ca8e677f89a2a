/* From the names of hosts and pools, by way of the config files, to addresses. */
#pragma once

#include "controller/cli/call.h"
#include "controller/links/address.h"

/* -H and --pool, or else `local`. A host that is named twice counts once. These two wait for Slurm;
 * see addresses_expand_slurm(). */
int hosts_of_call(const struct call *call, struct addresses *ret, struct error *err);
int hosts_add(struct addresses *addresses, const struct call *call, const char *name,
              struct error *err);
/* The hosts in `names`, which ends with NULL, or the call's if that is NULL. A failure leaves
 * `ret` empty. */
int hosts_of_names(const struct call *call, const char *const *names, struct addresses *ret,
                   struct error *err);
/* Whether the call's jobs get the full sandbox on every one of its hosts. */
bool hosts_have_full_sandbox(const struct call *call);
/* Takes `text` for an address and never for a name. The result holds until the next is added. */
struct address *hosts_add_literal(struct addresses *addresses, const struct call *call,
                                  const char *text, struct error *err);
