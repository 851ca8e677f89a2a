/* The SHA256_* calls are deprecated in OpenSSL 3, but EVP would load its providers on first use,
 * which costs each launcher call more than all of its hashing. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "base/digest.h"

#include "base/loop_guard.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

void hasher_start(struct hasher *hasher)
{
    SHA256_Init(&hasher->state);
}

void hasher_add(struct hasher *hasher, const void *data, size_t size)
{
    SHA256_Update(&hasher->state, data, size);
}

void hasher_add_field(struct hasher *hasher, const char *text)
{
    hasher_add(hasher, text, strlen(text) + 1);
}

struct digest hasher_finish(struct hasher *hasher)
{
    struct digest digest;
    SHA256_Final(digest.bytes, &hasher->state);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, data, size);
    return hasher_finish(&hasher);
}

int digest_of_file(int fd, struct digest *ret)
{
    loop_expect_off("hashing a file");
    struct hasher hasher;
    hasher_start(&hasher);
    char chunk[64 * 1024];
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0)
        hasher_add(&hasher, chunk, (size_t)got);
    *ret = hasher_finish(&hasher);
    return (int)got;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

struct digest_hex digest_to_hex(const struct digest *digest)
{
    struct digest_hex hex = { { 0 } };
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        hex.text[2 * i] = "0123456789abcdef"[digest->bytes[i] >> 4];
        hex.text[2 * i + 1] = "0123456789abcdef"[digest->bytes[i] & 15];
    }
    return hex;
}

struct digest_hex random_hex(size_t digits)
{
    struct digest noise;
    if (getentropy(noise.bytes, sizeof noise.bytes) < 0)
        abort();
    struct digest_hex hex = digest_to_hex(&noise);
    hex.text[digits] = 0;
    return hex;
}
