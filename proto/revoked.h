/* The certificates that a lab's CA has taken back, as X.509 revocation lists. Lists only add up, so
 * neither an old one nor one from another copy of the CA can let anybody back in. */
#pragma once

#include "base/buffer.h"
#include "proto/identity.h"

#define REVOKED_FILE "revoked.pem"

enum {
    REVOKED_MAX_BYTES = 4 * 1024 * 1024
};

struct revoked {
    X509 *authority; /* borrowed */
    X509_CRL *list;  /* NULL while nothing is revoked; its signature may not cover every entry */
};

/* Each gives 1 if something more is revoked now, and 0 if not.
 * err->code is EKEYREJECTED for a list of another CA's. */
int revoked_add(struct revoked *revoked, const struct revoked *more, struct error *err);
int revoked_take(struct revoked *revoked, const char *pem, struct error *err);
/* A file may hold several lists, and a missing one revokes nothing. `pem` gets the file's text. */
int revoked_load(struct revoked *revoked, const char *path, struct buffer *pem, struct error *err);
/* Takes the list that a runner's identity was issued with, if it has one. */
int revoked_load_identity(struct revoked *revoked, const char *path, struct error *err);

/* Adds the list as PEM text, and gives whether that worked. */
bool revoked_format(const struct revoked *revoked, struct buffer *pem);
bool revoked_has(const struct revoked *revoked, const X509 *certificate);
void revoked_clear(struct revoked *revoked);
#define auto_revoked __attribute__((cleanup(revoked_clear)))
