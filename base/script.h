/* The #! line of a script, read as the kernel reads it. */
#pragma once

#include <stdbool.h>

struct script_line {
    char interpreter[256];
    char argument[256]; /* all that follows, as one word; it may be empty */
};

bool script_read(int dir_fd, const char *path, struct script_line *ret);
