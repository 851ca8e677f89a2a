#include "sandbox/crash/files.h"

#include <fcntl.h>

static struct described_files used;

void described_files_use(const struct described_files *files)
{
    used = *files;
}

int described_files_open(const char *path)
{
    return used.open ? used.open(used.context, path)
                     : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}
