/* Answers a runner's questions about the files below a tree's roots. Whatever is hidden, lies
 * outside the roots or behind a link is reported as missing. */
#pragma once

#include "controller/inputs/manifest.h"

/* Whether a runner may learn of this path at all. */
bool listing_may_serve(const struct manifest *manifest, const char *path);
/* For DIGEST, the caller adds the digest to the one child. */
Rrun__Listing *listing_make(const struct manifest *manifest, const char *path,
                            Rrun__Lookup__Want want, struct arena *arena);
/* Makes the listing say what `code` means: missing, denied, or a fault of ours. */
void listing_fail(Rrun__Listing *listing, int code, const char *path, struct arena *arena);
