/* A lab's certificate authority, which is one folder:
 *
 *     ca.pem             the CA's own identity; its first line gives the format
 *     issued/SERIAL.pem  each certificate that it made, without its key
 *     revoked.pem        the revocation list, once there is something on it */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#define USUAL_VALIDITY_MS (2ULL * 365 * 24 * 3600 * 1000)

/* Either a runner or a user. */
struct certificate_order {
    const struct strings *hosts;
    const char *user;
    bool admin;
    uint64_t valid_ms;
};

/* A certificate that the CA has made. A user's has no hosts. */
struct issued {
    const char *name, *serial;
    const struct strings *hosts;
    int64_t until_s; /* since 1970 */
    bool is_admin, is_revoked;
};
typedef void issued_visitor(void *context, const struct issued *issued);

int authority_init(const char *folder, struct error *err);
/* A runner's identity carries the revocation list, so that no runner ever starts without it. */
int authority_issue(const char *folder, const struct certificate_order *order, const char *path,
                    struct error *err);
/* By name, and then by when they end. */
int authority_list(const char *folder, issued_visitor *visit, void *context, struct error *err);
/* `list` stays empty if nothing has been revoked. */
int authority_read_revoked(const char *folder, struct buffer *list, struct error *err);
/* Revokes every certificate of that user or host name, and gives how many there are. `list` gets
 * the whole revocation list. */
int authority_revoke(const char *folder, const char *name, struct buffer *list, struct error *err);
