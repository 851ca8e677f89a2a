/* Answers a runner's questions about the files in a tree's roots and layers. Whatever is hidden,
 * lies outside them or behind a link is reported as missing. */
#pragma once

#include "controller/files/find/tree.h"

enum {
    LISTING_QUICK_CHILDREN = 512 /* a listing with a higher limit is not for the loop */
};

/* Where a file that a runner names lies on this machine, or NULL if it may not learn of it. */
char *listing_locate(const struct tree *tree, const char *path);
/* What is at the path, or all that is in its folder if that is at most `few` things. */
Rrun__Listing *listing_of_name(const struct tree *tree, const char *path, size_t few,
                               struct arena *arena);
/* A folder with more than `most` things in it is a fault. */
Rrun__Listing *listing_of_folder(const struct tree *tree, const char *folder, size_t most,
                                 struct arena *arena);
/* The same for a folder that no test has asked about, which therefore must cause no fault and no
 * warning. Gives NULL if it would. */
Rrun__Listing *listing_of_guess(const struct tree *tree, const char *folder, size_t most,
                                struct arena *arena);
/* Makes the listing say what `code` means: missing, denied, or a fault of ours. */
void listing_fail(Rrun__Listing *listing, int code, const char *path, struct arena *arena);
