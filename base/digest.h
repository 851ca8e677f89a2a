/* SHA-256, and random names. */
#pragma once

#include "base/memory.h"

#include <openssl/sha.h>

struct digest {
    uint8_t bytes[32];
};

struct digest_hex {
    char text[65];
};

struct hasher {
    SHA256_CTX state;
};

void hasher_start(struct hasher *hasher);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
/* Adds the text with its closing NUL, so that neighbouring fields cannot run together. */
void hasher_add_field(struct hasher *hasher, const char *text);
struct digest hasher_finish(struct hasher *hasher);

struct digest digest_of(const void *data, size_t size);
/* Reads to the end of the file. Gives -1 and sets errno on failure. */
int digest_of_file(int fd, struct digest *ret);
bool digest_equal(const struct digest *a, const struct digest *b);
struct digest_hex digest_to_hex(const struct digest *digest);
/* Gives that many random hex digits, which must be 64 at most. */
struct digest_hex random_hex(size_t digits);
