#include "controller/links/ssh/keys.h"

#include "base/digest.h"
#include "base/files.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <libssh2.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <unistd.h>

#define OPENSSH_KEY_START "-----BEGIN OPENSSH PRIVATE KEY-----"
#define OPENSSH_KEY_MAGIC "openssh-key-v1"

enum {
    KEY_FILE_MAX_BYTES = 1024 * 1024,
    LIBSSH2_WITH_RSA_SHA2 = 0x010b00,
};

char *base64_encode(const void *data, size_t size)
{
    char *text = xalloc((size + 2) / 3 * 4 + 1);
    EVP_EncodeBlock((unsigned char *)text, data, (int)size);
    return text;
}

bool base64_decode(const char *text, size_t size, struct buffer *out)
{
    unsigned char *room = (unsigned char *)buffer_reserve(out, size + 4);
    EVP_ENCODE_CTX *state = EVP_ENCODE_CTX_new();
    if (!state)
        return false;
    int most = 0, rest = 0;
    EVP_DecodeInit(state);
    bool valid =
        EVP_DecodeUpdate(state, room, &most, (const unsigned char *)text, (int)size) >= 0 &&
        EVP_DecodeFinal(state, room + most, &rest) > 0;
    EVP_ENCODE_CTX_free(state);
    buffer_commit(out, valid ? (size_t)most + (size_t)rest : 0);
    return valid;
}

static struct public_key take_bytes(struct public_key *from, size_t size)
{
    struct public_key taken = { from->data, size <= from->size ? size : 0 };
    *from = size <= from->size
                ? (struct public_key){ (const char *)from->data + size, from->size - size }
                : (struct public_key){ "", 0 };
    return taken;
}

/* A length of four bytes, then that many bytes. Empty if they are not all there. */
static struct public_key take_string(struct public_key *from)
{
    uint32_t size = 0;
    struct public_key length = take_bytes(from, sizeof size);
    if (length.size)
        memcpy(&size, length.data, sizeof size);
    return take_bytes(from, ntohl(size));
}

char *public_key_type(struct public_key key)
{
    struct public_key name = take_string(&key);
    return xstrndup(name.size ? name.data : "", name.size);
}

char *public_key_fingerprint(struct public_key key)
{
    struct digest digest = digest_of(key.data, key.size);
    auto_free char *text = base64_encode(digest.bytes, sizeof digest.bytes);
    return xformat("SHA256:%.*s", (int)strcspn(text, "="), text);
}

const char *key_type_algorithms(const char *type)
{
    static const char *const plain[] = { "ssh-ed25519", "ecdsa-sha2-nistp256",
                                         "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521" };
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (string_is(type, plain[i]))
            return plain[i];
    if (string_is(type, "ssh-rsa") && libssh2_version(LIBSSH2_WITH_RSA_SHA2))
        return "rsa-sha2-512,rsa-sha2-256";
    return NULL;
}

/* OpenSSH's PROTOCOL.key: the magic, the cipher, the KDF and its options, a count, and then the
 * public key in the clear. */
static void read_openssh_header(const char *text, struct key_file *file)
{
    auto_buffer struct buffer content = { 0 };
    if (!base64_decode(text, strcspn(text, "-"), &content) ||
        !string_is(buffer_text(&content), OPENSSH_KEY_MAGIC))
        return;
    struct public_key rest = { content.data, content.size };
    take_bytes(&rest, sizeof OPENSSH_KEY_MAGIC);
    struct public_key cipher = take_string(&rest);
    file->is_encrypted = cipher.size != 4 || memcmp(cipher.data, "none", 4) != 0;
    take_string(&rest);
    take_string(&rest);
    take_bytes(&rest, sizeof(uint32_t));
    struct public_key key = take_string(&rest);
    buffer_add(&file->public_key, key.data, key.size);
    explicit_bzero(content.data, content.size);
}

static void read_public_line(const char *line, struct key_file *file)
{
    const char *key = line ? strchr(line, ' ') : NULL;
    if (key)
        (void)base64_decode(key + 1, strcspn(key + 1, " \n"), &file->public_key);
}

int key_file_read(const char *path, struct key_file *ret, struct error *err)
{
    *ret = (struct key_file){ 0 };
    auto_buffer struct buffer content = { 0 };
    auto_free char *public_path = xformat("%s.pub", path);
    auto_free char *public_line = file_read_line(AT_FDCWD, public_path);
    struct stat info = { 0 };
    (void)stat(path, &info);
    if (file_load(path, KEY_FILE_MAX_BYTES, &content, err) < 0 && !public_line)
        return -1;

    const char *text = buffer_text(&content), *body = strstr(text, OPENSSH_KEY_START);
    ret->is_private = strstr(text, "PRIVATE KEY-----") != NULL;
    ret->is_encrypted = strstr(text, "ENCRYPTED") != NULL;
    ret->is_exposed = ret->is_private && info.st_uid == getuid() && (info.st_mode & 077);
    if (body)
        read_openssh_header(body + strlen(OPENSSH_KEY_START), ret);
    else
        read_public_line(ret->is_private || !*text ? public_line : text, ret);
    if (ret->public_key.size)
        ret->type =
            public_key_type((struct public_key){ ret->public_key.data, ret->public_key.size });
    else if (strstr(text, "BEGIN RSA"))
        ret->type = xstrdup("ssh-rsa");
    if (content.size)
        explicit_bzero(content.data, content.size);
    if (ret->is_private || ret->type)
        return 0;
    key_file_clear(ret);
    return error_set(err, 0, "%s is not an SSH key", path);
}

void key_file_clear(struct key_file *file)
{
    buffer_clear(&file->public_key);
    free(file->type);
    *file = (struct key_file){ 0 };
}
