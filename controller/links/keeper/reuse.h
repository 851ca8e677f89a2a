/* Which calls a kept connection fits: only those that would have made the very same one. */
#pragma once

#include "base/digest.h"
#include "controller/links/address.h"

enum {
    REUSE_ADDRESS_DIGITS = 8
};

/* The name of the keeper's socket. It covers all that a caller can tell quickly. Its first
 * REUSE_ADDRESS_DIGITS depend on the address alone. */
struct digest_hex reuse_name(const struct address *address);

/* The files that a connection rests on. The keeper looks at them again for each new caller. */
struct reuse_files {
    struct strings credentials, known_hosts;
    struct digest credentials_stamp, known_hosts_stamp;
};

void reuse_files_open(struct reuse_files *files, const struct address *address);
/* The login itself may have added to known_hosts. */
void reuse_files_note_login(struct reuse_files *files);
bool reuse_files_unchanged(const struct reuse_files *files);
void reuse_files_clear(struct reuse_files *files);
