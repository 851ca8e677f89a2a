#include "sandbox/confine/confinement.h"

#include "base/fd.h"

#include <sys/syscall.h>
#include <unistd.h>

int confinement_enter(struct confinement *confinement, const struct sandbox_config *config,
                      const struct sandbox_spec *spec, const struct sock_fprog *holds,
                      struct error *err)
{
    auto_close int rules_fd = fd_take(&confinement->rules.init_fd);
    if (syscall(SYS_landlock_restrict_self, rules_fd, 0) < 0)
        return error_set(err, errno, "cannot put the test's parent under Landlock");
    auto_buffer struct buffer code = { 0 };
    guard_open(&confinement->guard, config, spec, &code);
    buffer_add(&code, holds->filter, holds->len * sizeof *holds->filter);
    struct sock_fprog whole = { (unsigned short)(code.size / sizeof *holds->filter),
                                (void *)code.data };
    confinement->holds = filter_with_exceptions(&whole, &spec->allowed_calls);
    return 0;
}
