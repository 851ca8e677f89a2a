#include "agent/records/entry.h"

#include "base/digest.h"

#include <endian.h>
#include <string.h>

#define ENTRY_MAGIC "\0rrun\0\n"
enum {
    ENTRY_VERSION = 1
};

/* Later versions must keep the fields up to `version`. No text in a record holds a NUL, so none can
 * pass for a header. */
struct entry_header {
    char magic[sizeof ENTRY_MAGIC];
    char key[ENTRY_KEY_CHARS];
    uint32_t version, size; /* little-endian */
    char check[ENTRY_KEY_CHARS];
};

struct entry_key entry_key_of_content(const void *data, size_t size)
{
    struct digest digest = digest_of(data, size);
    struct entry_key key = { "" };
    memcpy(key.text, digest_to_hex(&digest).text, ENTRY_KEY_CHARS);
    return key;
}

static struct entry_header header_for(const char *key)
{
    struct entry_header header = { .magic = ENTRY_MAGIC, .version = htole32(ENTRY_VERSION) };
    memcpy(header.key, key, strnlen(key, sizeof header.key));
    return header;
}

void entry_add(struct buffer *file, const char *key, const void *data, size_t size)
{
    struct entry_header header = header_for(key);
    header.size = htole32((uint32_t)size);
    memcpy(header.check, entry_key_of_content(data, size).text, sizeof header.check);
    buffer_add(file, &header, sizeof header);
    buffer_add(file, data, size);
}

int entry_find(const struct buffer *file, const char *key, struct entry_content *ret,
               struct error *err)
{
    struct entry_header wanted = header_for(key), header;
    const char *at = buffer_text(file), *end = at + file->size;
    while ((at = memmem(at, (size_t)(end - at), &wanted, offsetof(struct entry_header, version))) &&
           (size_t)(end - at) >= sizeof header) {
        memcpy(&header, at, sizeof header);
        if (le32toh(header.version) > ENTRY_VERSION)
            return error_set(err, 0,
                             "the record was written by a newer rrun-agent\nupgrade this one");
        *ret = (struct entry_content){ at + sizeof header, le32toh(header.size) };
        if (ret->size <= (size_t)(end - ret->data) &&
            memcmp(header.check, entry_key_of_content(ret->data, ret->size).text,
                   sizeof header.check) == 0)
            return 1;
        at++;
    }
    return 0;
}
