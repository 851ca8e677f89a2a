/* Which hosts a call means, and how each is reached. */
#pragma once

#include "controller/call.h"
#include "controller/hosts/ssh/ssh.h"
#include "proto/endpoint.h"

enum address_kind {
    ADDRESS_LOCAL,
    ADDRESS_TLS,
    ADDRESS_SSH,
    ADDRESS_EXEC,
    ADDRESS_SLURM
};

struct address {
    char *name; /* as given to -H or in the pool */
    char *text; /* the same, or the address in its [host] section */
    enum address_kind kind;
    struct endpoint endpoint; /* tls and ssh */
    char *user;               /* ssh, or NULL */
    char *command;            /* what follows "exec:" or "slurm:" */
    struct login login;       /* borrowed from the call */
    struct ssh_asker asker;
    const struct slurm_node *node;
    const char *with_agent; /* ssh: what to run instead of the agent; see bootstrap_script() */
};

struct addresses {
    ARRAY(struct address) list;
};

/* -H and --pool, or else `local`. A host that is named twice counts once. A slurm: address gives
 * one host for each node, and so these wait until Slurm grants an allocation. */
int addresses_of_call(const struct call *call, struct addresses *ret, struct error *err);
int addresses_add(struct addresses *addresses, const struct call *call, const char *name,
                  struct error *err);
/* Takes `text` for an address and never for a name. The result holds until the next is added. */
struct address *addresses_add_literal(struct addresses *addresses, const struct call *call,
                                      const char *text, struct error *err);
void addresses_clear(struct addresses *addresses);

struct ssh_settings address_ssh_settings(const struct address *address, const struct call *call);
