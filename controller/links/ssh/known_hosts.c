#include "controller/links/ssh/known_hosts.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/links/ssh/config.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FILE_MAX_BYTES = 256 * 1024 * 1024
};

void known_hosts_init(struct known_hosts *known, const char *host, const char *port)
{
    *known = (struct known_hosts){ 0 };
    char *lower = arena_strdup(&known->arena, host);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    known->host = lower;
    known->name =
        string_is(port, "22") ? lower : arena_format(&known->arena, "[%s]:%s", lower, port);
}

static char *hash_name(const char *name, const void *salt, size_t salt_size)
{
    unsigned char hash[SHA_DIGEST_LENGTH] = { 0 };
    HMAC(EVP_sha1(), salt, (int)salt_size, (const unsigned char *)name, strlen(name), hash, NULL);
    auto_free char *salt_text = base64_encode(salt, salt_size);
    auto_free char *hash_text = base64_encode(hash, sizeof hash);
    return xformat("|1|%s|%s", salt_text, hash_text);
}

static bool names_match(const char *field, const char *name)
{
    const char *salt_text = string_after(field, "|1|");
    if (!salt_text)
        return ssh_patterns_match(field, name);
    auto_buffer struct buffer salt = { 0 };
    if (!base64_decode(salt_text, strcspn(salt_text, "|"), &salt))
        return false;
    auto_free char *hashed = hash_name(name, salt.data, salt.size);
    return string_is(field, hashed);
}

static void parse_line(struct known_hosts *known, const char *line, const char *path,
                       unsigned number)
{
    auto_strings struct strings words = { 0 };
    strings_split(&words, line, " \t\r");
    const char *const *word = strings_list(&words);
    enum known_kind kind = string_is(*word, "@revoked")          ? KNOWN_REVOKED
                           : string_is(*word, "@cert-authority") ? KNOWN_AUTHORITY
                                                                 : KNOWN_PLAIN;
    word += kind != KNOWN_PLAIN;
    if (!word[0] || !word[1] || !word[2] || strchr("#@", *word[0]))
        return;
    if (!names_match(word[0], known->name)) {
        if (known->name == known->host || !names_match(word[0], known->host))
            return;
        if (kind == KNOWN_PLAIN)
            kind = KNOWN_WITHOUT_PORT;
    }
    struct arena *arena = &known->arena;
    array_push(&known->keys,
               (struct known_key){ kind, arena_strdup(arena, word[1]), arena_strdup(arena, word[2]),
                                   arena_format(arena, "%s:%u", path, number) });
}

void known_hosts_parse(struct known_hosts *known, const char *path, const char *text)
{
    for (unsigned number = 1; *text; number++) {
        size_t size = strcspn(text, "\n");
        auto_free char *line = xstrndup(text, size);
        parse_line(known, line, path, number);
        text += size + (text[size] != 0);
    }
}

int known_hosts_read(struct known_hosts *known, const char *path, struct error *err)
{
    auto_buffer struct buffer content = { 0 };
    if (file_load(path, FILE_MAX_BYTES, &content, err) < 0)
        return err->code == ENOENT || err->code == ENOTDIR ? 0 : -1;
    /* A stray NUL must not hide the lines after it, one of which may revoke the key. */
    for (size_t i = 0; i < content.size; i++)
        if (!content.data[i])
            content.data[i] = ' ';
    known_hosts_parse(known, path, buffer_text(&content));
    return 0;
}

static const char *find(const struct known_hosts *known, enum known_kind kind, const char *base64)
{
    array_each(entry, &known->keys)
        if (entry->kind == kind && (!base64 || string_is(entry->base64, base64)))
            return entry->place;
    return NULL;
}

enum known_verdict known_hosts_judge(const struct known_hosts *known, struct public_key key,
                                     const char **ret_place)
{
    auto_free char *base64 = base64_encode(key.data, key.size);
    const struct {
        const char *place;
        enum known_verdict verdict;
    } rules[] = {
        { find(known, KNOWN_REVOKED, base64), HOST_KEY_REVOKED },
        { find(known, KNOWN_PLAIN, base64), HOST_KEY_KNOWN },
        { find(known, KNOWN_PLAIN, NULL), HOST_KEY_CHANGED },
        { find(known, KNOWN_WITHOUT_PORT, base64), HOST_KEY_KNOWN },
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        *ret_place = rules[i].place;
        if (*ret_place)
            return rules[i].verdict;
    }
    return HOST_KEY_UNKNOWN;
}

int known_hosts_append(const struct known_hosts *known, const char *path, struct public_key key,
                       bool hashed, struct error *err)
{
    struct digest_hex seed = random_hex(64);
    struct digest salt = digest_of(seed.text, sizeof seed.text);
    auto_free char *name =
        hashed ? hash_name(known->name, salt.bytes, SHA_DIGEST_LENGTH) : xstrdup(known->name);
    auto_free char *type = public_key_type(key), *base64 = base64_encode(key.data, key.size);
    auto_free char *folder = path_parent(path);
    (void)folder_make_durably(folder, 0700);
    auto_close int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    char last = '\n';
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    bool line_is_open = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n';
    auto_free char *line = xformat("%s%s %s %s\n", line_is_open ? "\n" : "", name, type, base64);
    if (fd < 0 || fd_write_all(fd, line, strlen(line)) < 0 || file_sync_fd(fd) < 0 ||
        (size == 0 && file_sync_name(path) < 0))
        return error_set(err, errno, "cannot add the host's key to %s", path);
    return 0;
}

void known_hosts_clear(struct known_hosts *known)
{
    free(known->keys.items);
    arena_clear(&known->arena);
    *known = (struct known_hosts){ 0 };
}
