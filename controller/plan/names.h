/* What a variable of the caller's is, by its name and value. That decides whether it travels. */
#pragma once

#include "base/strings.h"

enum variable_kind {
    VARIABLE_OTHER,
    VARIABLE_SETTING,     /* of a driver, the loader or a test tool */
    VARIABLE_DEBUG_KEY,   /* a setting of Intel's driver, if its switch is on */
    VARIABLE_FOLDER,      /* one that somebody chose for programs to keep their files in */
    VARIABLE_SEARCH_PATH, /* a list of folders, as PATH is */
    VARIABLE_DEVICES,     /* chooses GPUs by this machine's indexes */
    VARIABLE_LOGIN,       /* speaks of this machine, and would be wrong on another */
    VARIABLE_CREDENTIAL,
};

struct own_variable {
    const char *name, *value;
    enum variable_kind kind;
};

struct own_variables {
    ARRAY(struct own_variable) list;
};

enum variable_kind variable_kind(const char *name, const char *value);
/* Whether a VARIABLE_FOLDER is the account's home or a usual folder in it, which are defaults too.
 * The answer may come from a directory server, so ask only when it matters. */
bool folder_is_accounts(const char *path);
/* Whether it only suits the caller's terminal or shell, so that no test fails for want of it. */
bool variable_is_preference(const char *name);
