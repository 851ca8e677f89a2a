/* Images in registries. skopeo does the talking, with the user's own logins and settings. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* The digest of what "docker://REF" names now. A reference with a digest costs no request. */
int registry_resolve(const char *reference, struct digest *ret, struct error *err);
/* Copies the image with that digest to a new OCI layout. */
int registry_copy(const char *reference, const struct digest *digest, const char *folder,
                  struct error *err);
