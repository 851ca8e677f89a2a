/* The tests' user, as /etc/passwd and /etc/group show it to them. */
#pragma once

#include "sandbox/sandbox.h"

/* Sets `user_name` by `uid`. */
void accounts_name_test_user(struct sandbox_config *config);
/* Covers both files in the template, and adds each mount point to `covers`. In a container or with
 * LDAP the user has no line there, and then getpwuid() fails. One who has a line gets the sandbox's
 * home in it. */
void accounts_cover_files(const struct sandbox_config *config, struct strings *covers);
