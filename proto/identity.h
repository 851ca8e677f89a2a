/* An identity: one PEM file with a key, its certificate and the lab's CA. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

#define IDENTITY_FORMAT_LINE "rrun identity, format "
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
struct common_name certificate_name(const X509 *certificate);
/* The reason of OpenSSL's oldest queued error. Empties the queue. */
const char *openssl_reason(void);
