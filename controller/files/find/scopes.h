/* Judges each entry of a WRITTEN stream against a tree's scopes. */
#pragma once

#include "controller/files/find/inventory.h"

enum ruling {
    RULING_ALLOWED,
    RULING_TOO_DEEP, /* in a shallow scope, but not among what that lets through */
    RULING_HIDDEN,
    RULING_LEADS_OUT,
    RULING_OUTSIDE /* no honest agent sends this */
};

struct judge {
    const struct inventory *inventory;
    bool in_place;               /* among the caller's files, not in a result folder */
    struct path_set new_folders; /* made in a shallow scope, and so open to the test */
};

/* The entry's path must be clean. */
enum ruling scopes_judge(struct judge *judge, const Rrun__Entry *entry);
