/* Which hosts a call means, and how each is reached. */
#pragma once

#include "controller/call.h"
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
    enum address_kind kind;
    struct endpoint endpoint; /* tls and ssh */
    char *user;               /* ssh, or NULL */
    char *command;            /* what follows "exec:" or "slurm:" */
    struct login login;       /* borrowed from the call */
};

struct addresses {
    ARRAY(struct address) list;
};

/* -H and --pool, or else `local`. A host that is named twice counts once. */
int addresses_of_call(const struct call *call, struct addresses *ret, struct error *err);
int addresses_add(struct addresses *addresses, const struct call *call, const char *name,
                  struct error *err);
void addresses_clear(struct addresses *addresses);
