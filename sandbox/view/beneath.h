/* Shows some of the runner's files where the tree has none; see sandbox_spec.beneath. An overlay
 * does not see the mounts in its layers, and a mount point that is made in it would count as
 * written. So its lowest layer holds an empty marker for each file, and each marker that no other
 * layer covers becomes a mount point. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* Makes the folder `layer`, with the markers. */
int beneath_make_layer(const struct strings *pairs, const char *layer, struct error *err);
/* For an image, beside which the runner's files stay in sight: gives the path of a layer with a
 * link for each, which costs far less than a mount. */
char *beneath_links_layer(const struct strings *pairs, struct error *err);
/* `root` is the overlay. The runner's files must still be at their own paths. */
int beneath_mount(const struct strings *pairs, const char *root, struct error *err);
