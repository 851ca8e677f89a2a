/* Making certificates and revocation lists with OpenSSL. Nothing here touches a file. */
#pragma once

#include "controller/pki/authority.h"
#include "proto/identity.h"

int certificate_make_authority(struct identity *ret, struct error *err);
int certificate_make(const struct identity *authority, const struct certificate_order *order,
                     struct identity *ret, struct error *err);
/* Whether it is that user's, or is good for that host name or address. */
bool certificate_is_for(X509 *certificate, const char *name);
void certificate_list_hosts(const X509 *certificate, struct strings *hosts);
/* In hexadecimal. */
char *certificate_serial(const X509 *certificate) NEVER_NULL;

/* Adds to the list, unless the certificate is on it already. */
int certificate_revoke(X509 *certificate, X509_CRL *list, struct error *err);
int certificate_sign_list(const struct identity *authority, X509_CRL *list, struct error *err);
