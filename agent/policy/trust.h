/* A daemon's identity, and whose certificates it trusts. It watches the revocation lists, keeps
 * what controllers have brought of them, and warns before its own certificate expires. */
#pragma once

#include "base/loop.h"
#include "base/work.h"
#include "proto/tls.h"

struct trust_handlers {
    loop_callback *on_distrust; /* a certificate that was let in may be good no longer */
    loop_callback *on_new_day;  /* warnings of expiry may have changed */
    void *context;
};

/* Gives NULL on failure. */
struct trust *trust_new(const char *identity_path, struct error *err);
/* Reads the kept list and starts watching. `lane` has one thread. */
int trust_start(struct trust *trust, const char *state_dir, struct workers *lane,
                struct trust_handlers handlers, struct error *err);
/* The lane must have finished. Takes NULL. */
void trust_free(struct trust *trust);

struct tls_context *trust_tls(const struct trust *trust);
/* Reads the identity and the revocation lists again. */
void trust_reload(struct trust *trust);

/* Takes a list that a controller has brought. `done` gets NULL or what went wrong. It comes before
 * on_distrust(), since whoever brought the list may be on it and should still get a reply. */
void trust_take_revoked(struct trust *trust, const char *pem,
                        void (*done)(void *context, const struct error *err), void *context);
