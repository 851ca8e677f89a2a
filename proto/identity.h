/* An identity: one PEM file with a key, its certificate and the lab's CA. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#include <openssl/x509.h>

#define IDENTITY_FORMAT_LINE "rrun identity, format "
#define IDENTITY_ADMIN_UNIT "admin" /* the subject's OU */
enum {
    IDENTITY_FORMAT = 1
};

struct identity {
    EVP_PKEY *key;
    X509 *certificate, *authority; /* one and the same for the CA's own */
};

struct common_name {
    char text[128];
};

int identity_load(const char *path, struct identity *ret, struct error *err);
void identity_clear(struct identity *identity);
#define auto_identity __attribute__((cleanup(identity_clear)))

struct common_name certificate_name(const X509 *certificate);
bool certificate_is_admin(const X509 *certificate);
/* Seconds since 1970. */
int64_t certificate_expiry(const X509 *certificate);
/* Adds a warning if it ends within a month. `whose` is "your" or the like. */
void certificate_warn_of_expiry(const X509 *certificate, const char *whose,
                                struct strings *warnings);
/* The reason of OpenSSL's oldest queued error. Empties the queue. */
const char *openssl_reason(void);
