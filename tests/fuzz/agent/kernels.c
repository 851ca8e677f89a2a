/* The files that describe a kernel cache, which other agents write too. */
#include "../fuzz.h"

#include "agent/jit/store.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>

/* The input is the `about` and the `log` of a cache, which is chosen, added to and pruned. */
FUZZ_TARGET(agent_kernels)
{
    fd_close(&(int){ scratch_make_empty("jit-1") });
    struct sandbox_config config = { .work_dir = scratch };
    struct jit_store *store = jit_store_new(scratch, &config);
    jit_store_set_limit(store, 1024 * 1024);
    struct error err;
    int user_fd = jit_store_lock(store, "user", &err);

    struct jit_need need = { &(struct tree){ 0 }, "/home", "" };
    auto_libraries struct library_set none = { 0 }, unknown = { 0 }, used = { 0 };
    struct kernel_cache made = { 0 }, found = { 0 };
    require(jit_store_choose(store, user_fd, &need, &none, &unknown, &made, &err) == 0);
    auto_free char *about = xformat("/proc/self/fd/%d/%s/about", user_fd, made.name),
                   *log = xformat("/proc/self/fd/%d/%s/log", user_fd, made.name);
    input_save(input, about);
    input_save(input, log);

    auto_strings struct strings paths = { 0 };
    require(jit_store_choose(store, user_fd, &need, &none, &unknown, &found, &err) == 0);
    (void)jit_store_read_log(user_fd, &found, 0, &paths);
    libraries_add(&used, "/lib/libcompiler.so.2", (struct digest){ { 1 } }, LIBRARY_LOADED);
    jit_store_add(store, user_fd, made.name, &used, &(struct additions){ 0 });
    fd_close(&user_fd);
    (void)jit_store_prune(store);

    library_set_clear(&made.libraries);
    library_set_clear(&found.libraries);
    jit_store_free(store);
}
