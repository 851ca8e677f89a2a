/* Which calls a kept connection fits: only those that would have made the very same one. */
#pragma once

#include "base/digest.h"
#include "controller/hosts/address.h"

enum {
    FIT_ADDRESS_DIGITS = 8
};

/* The name of the keeper's socket. It covers all that a caller can tell quickly. Its first
 * FIT_ADDRESS_DIGITS depend on the address alone. */
struct digest_hex fit_name(const struct call *call, const struct address *address);

/* The files that a connection rests on. The keeper looks at them again for each new caller. */
struct fit_files {
    struct strings credentials, known_hosts;
    struct digest credentials_stamp, known_hosts_stamp;
};

void fit_files_open(struct fit_files *files, const struct call *call,
                    const struct address *address);
/* The login itself may have added to known_hosts. */
void fit_files_note_login(struct fit_files *files);
bool fit_files_unchanged(const struct fit_files *files);
void fit_files_clear(struct fit_files *files);
