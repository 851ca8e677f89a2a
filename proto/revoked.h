/* The certificates that a lab's CA has taken back, as an X.509 revocation list. A CA's list only
 * grows, so the longest one is the newest, and an old copy can never let anybody back in. */
#pragma once

#include "proto/identity.h"

#define REVOKED_FILE "revoked.pem"

struct revoked {
    X509 *authority; /* borrowed */
    X509_CRL *list;  /* NULL while nothing is revoked */
};

/* Each gives 1 if the list is newer than the one held, and 0 if not. err->code is EKEYREJECTED for
 * a list that another CA signed. */
int revoked_take(struct revoked *revoked, const char *pem, struct error *err);
int revoked_load(struct revoked *revoked, const char *path, struct error *err);

bool revoked_has(const struct revoked *revoked, const X509 *certificate);
void revoked_clear(struct revoked *revoked);
