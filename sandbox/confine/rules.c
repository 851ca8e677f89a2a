#include "sandbox/confine/rules.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What Debian 12's headers lack. */
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_IOCTL (1ULL << 15)
#define ACCESS_UNIX_SOCKET (1ULL << 16)
#define SCOPE_ABSTRACT_SOCKETS (1ULL << 0)
#define SCOPE_SIGNALS (1ULL << 1)

struct ruleset_attributes {
    uint64_t files, network, scopes;
};

#define ACCESS_OF_ABI_1 ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define ACCESS_LIST LANDLOCK_ACCESS_FS_READ_DIR
#define ACCESS_READ                                                                                \
    (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE | ACCESS_LIST | ACCESS_UNIX_SOCKET)
#define ACCESS_USE                                                                                 \
    (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE | ACCESS_IOCTL)
#define ACCESS_ALL UINT64_MAX
/* The kernel refuses any other right for what is no folder. */
#define ACCESS_TO_FILES (ACCESS_USE | LANDLOCK_ACCESS_FS_EXECUTE | ACCESS_UNIX_SOCKET)

int rules_find_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return abi < 0 ? -errno : (int)abi;
}

int rules_check_abi(int abi, struct error *err)
{
    if (abi > 0)
        return 0;
    if (abi == -EOPNOTSUPP)
        return error_set(err, 0,
                         "Landlock is switched off in this kernel\n"
                         "as root: add landlock to lsm= on the kernel's command line, and reboot");
    return error_set(err, 0,
                     "this kernel has no Landlock, or a container's seccomp profile denies it\n"
                     "it needs Linux 5.14 or later with CONFIG_SECURITY_LANDLOCK");
}

const char *const *sandbox_landlock_gaps(const struct sandbox_config *config)
{
    static const char *const gaps[] = {
        "before Linux 5.19, no file can be moved or linked to another folder",
        "before Linux 6.2, only rrun and not the kernel checks truncating a file",
        ("before Linux 6.12, only rrun and not the kernel checks signals and abstract Unix "
         "sockets, and nothing checks SIGIO"),
        "before Linux 7.1, only rrun and not the kernel checks Unix sockets that have a path", NULL
    };
    int abi = config->landlock_abi;
    return gaps + (abi >= RULES_ABI_REFER) + (abi >= RULES_ABI_TRUNCATE) +
           (abi >= RULES_ABI_SCOPES) + (abi >= RULES_ABI_UNIX_SOCKETS);
}

/* TCP ports are left out, since a rule for one holds for every host. */
static uint64_t handled_by(int abi)
{
    return ACCESS_OF_ABI_1 | (abi >= RULES_ABI_REFER ? LANDLOCK_ACCESS_FS_REFER : 0) |
           (abi >= RULES_ABI_TRUNCATE ? ACCESS_TRUNCATE : 0) |
           (abi >= RULES_ABI_IOCTL ? ACCESS_IOCTL : 0) |
           (abi >= RULES_ABI_UNIX_SOCKETS ? ACCESS_UNIX_SOCKET : 0);
}

static int add_rule(int rules_fd, int fd, uint64_t access)
{
    struct landlock_path_beneath_attr rule = { access, fd };
    return (int)syscall(SYS_landlock_add_rule, rules_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

/* What is missing needs no rule, and a link is judged by where it leads. */
static int allow(const struct rules *rules, const char *path, int flags, uint64_t access)
{
    struct stat info;
    auto_close int fd = open(path, O_PATH | O_CLOEXEC | flags);
    if (fd < 0 || fstat(fd, &info) < 0 || S_ISLNK(info.st_mode))
        return 0;
    access &= rules->handled & (S_ISDIR(info.st_mode) ? ACCESS_ALL : ACCESS_TO_FILES);
    if (access && rules->test_fd >= 0 && add_rule(rules->test_fd, fd, access) < 0)
        return -1;
    return access ? add_rule(rules->init_fd, fd, access) : 0;
}

/* No rule can take a right away. So a folder with something hidden in it gets a rule for each of
 * its other entries, and can itself only be listed. All paths here are real ones. */
static int allow_reading(const struct rules *rules, const char *path, const struct strings *hidden)
{
    bool holds_hidden = false;
    if (path_below_any(path, strings_list(hidden)))
        return 0;
    array_each(secret, hidden)
        holds_hidden |= path_below(*secret, path) != NULL;
    if (!holds_hidden)
        return allow(rules, path, O_NOFOLLOW, ACCESS_READ);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, path, &names);
    array_each(name, &names) {
        auto_free char *entry = path_join(path, *name);
        if (allow_reading(rules, entry, hidden) < 0)
            return -1;
    }
    return allow(rules, path, O_NOFOLLOW, ACCESS_LIST);
}

static int allow_system(const struct rules *rules, const struct sandbox_config *config)
{
    auto_strings struct strings hidden = { 0 };
    array_each(path, &config->hidden_paths) {
        auto_free char *real = realpath(*path, NULL);
        if (real)
            strings_add(&hidden, real);
    }
    array_each(path, &config->system_paths) {
        auto_free char *real = realpath(*path, NULL);
        if (real && allow_reading(rules, real, &hidden) < 0)
            return -1;
    }
    /* Here Landlock itself closes the memory, variables and descriptors of every process outside
     * the test. CUDA writes its threads' names. */
    return allow(rules, "/proc", 0, ACCESS_USE | ACCESS_LIST);
}

static int allow_devices(const struct rules *rules, const struct sandbox_spec *spec)
{
    static const char *const nodes[] = { "/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
                                         "/dev/urandom", "/dev/tty",  "/dev/ptmx" };
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        if (allow(rules, nodes[i], 0, ACCESS_USE) < 0)
            return -1;
    array_each(node, &spec->nodes)
        if (allow(rules, *node, 0, ACCESS_USE) < 0)
            return -1;
    return allow(rules, "/dev", 0, ACCESS_LIST);
}

static int allow_own_files(const struct rules *rules, const struct sandbox_config *config,
                           const struct sandbox_spec *spec)
{
    const char *trees[] = { spec->tree, spec->base, spec->fetched, spec->home };
    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        auto_free char *path = xformat("%s/trees/%s", config->work_dir, trees[i]);
        if (*trees[i] && allow(rules, path, O_NOFOLLOW, ACCESS_READ) < 0)
            return -1;
    }
    return allow(rules, spec->scratch, O_NOFOLLOW, ACCESS_ALL);
}

static int allow_init(struct rules rules, const struct sandbox_spec *spec)
{
    auto_free char *parent = path_parent(spec->scratch);
    rules.test_fd = -1;
    return allow(&rules, "/dev/pts", 0, ACCESS_USE) < 0
               ? -1
               : allow(&rules, parent, 0, LANDLOCK_ACCESS_FS_REMOVE_DIR);
}

static int make_ruleset(const struct ruleset_attributes *attributes)
{
    return (int)syscall(SYS_landlock_create_ruleset, attributes, sizeof *attributes, 0);
}

int rules_make(struct rules *ret, const struct sandbox_config *config,
               const struct sandbox_spec *spec, struct error *err)
{
    struct ruleset_attributes attributes = { .files = handled_by(config->landlock_abi) };
    if (config->landlock_abi >= RULES_ABI_SCOPES)
        attributes.scopes = SCOPE_SIGNALS | (spec->net ? 0 : SCOPE_ABSTRACT_SOCKETS);
    *ret = (struct rules){ make_ruleset(&attributes), make_ruleset(&attributes), attributes.files };
    if (ret->init_fd < 0 || ret->test_fd < 0 || allow_system(ret, config) < 0 ||
        allow_devices(ret, spec) < 0 || allow_own_files(ret, config, spec) < 0 ||
        allow_init(*ret, spec) < 0)
        return error_set(err, errno, "cannot make the rules for Landlock");
    return 0;
}

bool rules_is_own_file(const char *real, const char *scratch)
{
    return real[0] != '/' || string_after(real, "/memfd:") ||
           (scratch && path_below(real, scratch));
}

void rules_allow_terminal(const struct rules *rules, int terminal_fd)
{
    (void)add_rule(rules->test_fd, terminal_fd, ACCESS_USE & rules->handled);
}
