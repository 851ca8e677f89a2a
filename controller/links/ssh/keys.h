/* SSH keys: public ones in their wire format, and what can be seen of a key file unopened. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct public_key {
    const void *data;
    size_t size;
};

/* As in "ssh-ed25519"; empty if the key is malformed. */
char *public_key_type(struct public_key key) NEVER_NULL;
/* As ssh prints it: "SHA256:...". */
char *public_key_fingerprint(struct public_key key) NEVER_NULL;
/* The signature algorithms that libssh2 can use with keys of that type, or NULL for none. */
const char *key_type_algorithms(const char *type);

char *base64_encode(const void *data, size_t size) NEVER_NULL;
/* White space is skipped. */
bool base64_decode(const char *text, size_t size, struct buffer *out);

struct key_file {
    struct buffer public_key; /* empty if it cannot be had without the passphrase */
    char *type;               /* NULL if not known */
    bool is_private, is_encrypted;
    bool is_exposed; /* others may read it, and so ssh would not use it */
};

/* `path` may also be a public key, which then picks one of ssh-agent's. */
int key_file_read(const char *path, struct key_file *ret, struct error *err);
void key_file_clear(struct key_file *file);
