/* Judges each entry of a WRITTEN stream against a tree's scopes. */
#pragma once

#include "controller/files/find/tree.h"

enum ruling {
    RULING_ALLOWED,
    RULING_TOO_DEEP, /* in a shallow scope, but not among what that lets through */
    RULING_HIDDEN,
    RULING_LEADS_OUT,
    RULING_OUTSIDE /* no honest agent sends this */
};

struct scope_check {
    const struct tree *tree;
    bool in_place;               /* among the caller's files, not in a result folder */
    struct path_set new_folders; /* made in a shallow scope, and so open to the test */
};

/* The entry's path must be clean. */
enum ruling scopes_rule(struct scope_check *check, const Rrun__Entry *entry);
