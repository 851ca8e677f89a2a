/* How each host of a call is reached. */
#pragma once

#include "controller/links/settings.h"
#include "controller/links/ssh/ssh.h"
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
    struct link_settings settings;
    struct ssh_asker asker;
    const struct slurm_node *node;
    const char *with_agent; /* ssh: a literal to run instead of the agent; see bootstrap_script() */
};

struct addresses {
    ARRAY(struct address) list;
};

/* The result holds until the next is added. */
struct address *addresses_add(struct addresses *addresses, const char *name, const char *text,
                              const struct login *login, const struct link_settings *settings,
                              struct error *err);
struct slurm_node;
/* Unless it is there already. */
void addresses_add_node(struct addresses *addresses, const struct slurm_node *node,
                        const struct link_settings *settings);
/* Replaces each slurm: address by one host for each node, and so waits until Slurm grants an
 * allocation. Call it last, so that a mistake in any address is found before Slurm is asked. */
int addresses_expand_slurm(struct addresses *addresses, struct error *err);
void addresses_clear(struct addresses *addresses);

struct ssh_settings address_ssh_settings(const struct address *address);
