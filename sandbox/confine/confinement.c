#include "sandbox/confine/confinement.h"

#include "base/fd.h"

#include <sys/syscall.h>
#include <unistd.h>

int confinement_enter(struct confinement *confinement, const struct sandbox_spec *spec,
                      const struct sock_fprog *holds, struct error *err)
{
    auto_close int rules_fd = fd_take(&confinement->rules.init_fd);
    if (syscall(SYS_landlock_restrict_self, rules_fd, 0) < 0)
        return error_set(err, errno, "cannot put the test's parent under Landlock");
    confinement->holds = filter_with_exceptions(holds, &spec->allowed_calls);
    return 0;
}
