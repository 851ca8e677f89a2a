/* Text files as people save them, read line by line. */
#pragma once

#include "base/error.h"

enum {
    LINES_FILE_MAX_BYTES = 256 * 1024 * 1024
};

/* Calls `handle` for each line that is not blank, with white space cut from both ends. UTF-16,
 * byte-order marks and any line ends are taken. An error gets "NAME:LINE" before it. The path "-"
 * is standard input. */
typedef int line_handler(void *context, char *line, unsigned number, struct error *err);
int lines_each(const char *path, line_handler *handle, void *context, struct error *err);
