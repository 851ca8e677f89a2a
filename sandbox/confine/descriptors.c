#include "sandbox/confine/descriptors.h"

#include "base/files.h"
#include "base/path.h"
#include "sandbox/confine/rules.h"
#include "sandbox/crash/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>

/* With both bits of the access mode set, Linux opens a file for ioctl() alone, for which Landlock
 * asks no right. Before Linux 6.2 it asks none for O_TRUNC either. */
struct guard_verdict descriptors_judge_open(const struct sandbox_config *config,
                                            const struct held_call *call)
{
    uint64_t flags = call->arguments[call->number == SYS_openat ? 2 : 1];
    if (call->number == SYS_openat2 &&
        !memory_read(call->tid, call->arguments[2], &flags, sizeof flags))
        return guard_give(-EFAULT);
    bool truncates_unseen =
        config->landlock_abi < RULES_ABI_TRUNCATE && (flags & (O_TRUNC | O_ACCMODE)) == O_TRUNC;
    if (!(flags & O_PATH) && (truncates_unseen || (flags & O_ACCMODE) == O_ACCMODE))
        return guard_refuse(EACCES, xstrdup("the sandbox denied an open with flags that Landlock "
                                            "does not check; --sandbox full allows it"));
    return (struct guard_verdict){ GUARD_NOT_MINE };
}

struct guard_verdict descriptors_judge_change(const struct sandbox_spec *spec,
                                              const struct held_call *call)
{
    auto_free char *link = xformat("/proc/%d/fd/%d", call->tid, (int)call->arguments[0]);
    auto_free char *scratch = realpath(spec->scratch, NULL), *real = file_read_link(AT_FDCWD, link);
    if (!real)
        return guard_give(errno == ENOENT ? -EBADF : -EPERM);
    return rules_is_own_file(real, scratch) ? guard_go_on() : guard_give(-EROFS);
}
