/* What known_hosts files say about one host. libssh2's own reader stops at the first line that it
 * does not understand and ignores @revoked, so it is not used. */
#pragma once

#include "controller/links/ssh/keys.h"

enum known_kind {
    KNOWN_PLAIN,
    KNOWN_WITHOUT_PORT, /* the same host on port 22. It can vouch for a key, not contradict it */
    KNOWN_REVOKED,
    KNOWN_AUTHORITY,
};

struct known_key {
    enum known_kind kind;
    const char *type, *base64;
    const char *place; /* FILE:LINE */
};

struct known_hosts {
    const char *host, *name; /* the name is HOST, or [HOST]:PORT */
    ARRAY(struct known_key) keys;
    struct arena arena;
};

enum known_verdict {
    HOST_KEY_KNOWN,
    HOST_KEY_UNKNOWN,
    HOST_KEY_CHANGED,
    HOST_KEY_REVOKED
};

void known_hosts_init(struct known_hosts *known, const char *host, const char *port);
void known_hosts_parse(struct known_hosts *known, const char *path, const char *text);
/* A missing file is no error. */
int known_hosts_read(struct known_hosts *known, const char *path, struct error *err);
/* `ret_place` is the entry that decided, or NULL. */
enum known_verdict known_hosts_judge(const struct known_hosts *known, struct public_key key,
                                     const char **ret_place);
int known_hosts_append(const struct known_hosts *known, const char *path, struct public_key key,
                       bool hashed, struct error *err);
void known_hosts_clear(struct known_hosts *known);
