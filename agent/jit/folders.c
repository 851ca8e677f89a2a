#include "agent/jit/folders.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/sandbox.h"

#include <fcntl.h>

/* Most stacks follow the XDG rules, and need no entry of their own. */
const char *const kept_folders[] = { ".cache", ".nv", ".triton/cache", ".cupy", NULL };

/* Only to tell kernels from all else that programs put in ~/.cache. Intel's driver and Mesa make
 * their folders as they start, and PoCL its own too, so those count only with a kernel in them. */
static const struct {
    const char *name;
    const char *const *files;
} compilers[] = {
    { "CUDA", (const char *const[]){ ".nv/ComputeCache/*/*", NULL } },
    { "Intel's driver", (const char *const[]){ ".cache/neo_compiler_cache/*_cache", NULL } },
    { "SYCL", (const char *const[]){ ".cache/libsycl_cache/*.bin", NULL } },
    { "PoCL", (const char *const[]){ ".cache/pocl/kcache/*/*", NULL } },
    { "Mesa", (const char *const[]){ ".cache/mesa_shader_cache*/*/*", NULL } },
    { "ROCm", (const char *const[]){ ".cache/comgr*/*", ".cache/miopen/*", NULL } },
    { "Triton", (const char *const[]){ ".triton/cache/*", NULL } },
    { "CuPy", (const char *const[]){ ".cupy/kernel_cache/*", NULL } },
};

enum {
    LOOKED_AT_MAX = 1000
};

const char *home_of_job(const Rrun__Start *start, const struct environment *environment)
{
    if (sandbox_copies_tree((enum sandbox_level)start->isolation))
        return "";
    /* An image or the runner may choose another. One that the caller chose holds their files. */
    const Rrun__Variable *home = environment_find(environment, "HOME");
    const char *path = home ? text_of(home->value) : "";
    return home && home->layer <= RRUN__VARIABLE__LAYER__RUNNER && path_is_clean(path) && path[1]
               ? path
               : SANDBOX_HOME;
}

int home_open_written(int written_fd, const char *home)
{
    auto_close int scratch_fd = *home ? -1 : folder_open(written_fd, "..");
    return file_open_beneath(*home ? written_fd : scratch_fd, *home ? path_from_root(home) : "home",
                             O_RDONLY | O_DIRECTORY, 0);
}

struct compiler_search {
    const char *name;
    unsigned count;
};

static int look_at(void *context, const char *path, const struct stat *info)
{
    struct compiler_search *search = context;
    for (size_t i = 0; S_ISREG(info->st_mode) && i < COUNT_OF(compilers); i++)
        if (string_matches_any(path, compilers[i].files))
            search->name = compilers[i].name;
    if (search->name || ++search->count > LOOKED_AT_MAX)
        return -1;
    return path[0] == '.' ? FOLDER_ENTER : FOLDER_SKIP;
}

const char *home_find_compiler(int home_fd)
{
    struct compiler_search search = { 0 };
    (void)folder_walk(home_fd, ".", look_at, &search);
    return search.name;
}
