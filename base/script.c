#include "base/script.h"

#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool script_read(int dir_fd, const char *path, struct script_line *ret)
{
    char line[sizeof ret->interpreter] = "";
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || pread(fd, line, sizeof line - 1, 0) < 2 || line[0] != '#' || line[1] != '!')
        return false;
    /* A carriage return is not white space to the kernel, so it stays part of the name. */
    size_t end = strcspn(line, "\n");
    while (line[end - 1] == ' ' || line[end - 1] == '\t')
        end--;
    line[end] = 0;
    const char *name = line + 2 + strspn(line + 2, " \t");
    size_t size = strcspn(name, " \t");
    snprintf(ret->interpreter, sizeof ret->interpreter, "%.*s", (int)size, name);
    snprintf(ret->argument, sizeof ret->argument, "%s", name + size + strspn(name + size, " \t"));
    return size > 0;
}
