#include "sandbox/paths/calls.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <utime.h>

#define TWO_TIMES (2 * sizeof(struct timespec))

/* An architecture lacks some of these. The allow-list answers any newer call with ENOSYS. */
static const struct path_call calls[] = {
    { "openat", PATH_OPEN, "dpx-" },
    { "open", PATH_OPEN, "px-" },
    { "openat2", PATH_OPEN, "dph-" },
    { "creat", PATH_OPEN, "p-" },
    { "newfstatat", PATH_LOOK, "dpoF", sizeof(struct stat) },
    { "stat", PATH_LOOK, "po", sizeof(struct stat) },
    { "lstat", PATH_LOOK, "po", sizeof(struct stat), "stat" },
    { "statx", PATH_LOOK, "dpF-o", sizeof(struct statx) },
    { "statfs", PATH_LOOK, "po", sizeof(struct statfs) },
    { "access", PATH_LOOK, "p-" },
    { "faccessat", PATH_LOOK, "dp-" },
    { "faccessat2", PATH_LOOK, "dp-F" },
    { "getxattr", PATH_LOOK, "psO-" },
    { "lgetxattr", PATH_LOOK, "psO-", 0, "getxattr" },
    { "listxattr", PATH_LOOK, "pO-" },
    { "llistxattr", PATH_LOOK, "pO-", 0, "listxattr" },
    { "readlink", PATH_READ_LINK, "pO-" },
    { "readlinkat", PATH_READ_LINK, "dpO-" },
    { "chmod", PATH_ALTER, "p-" },
    { "fchmod", PATH_ALTER, "f-", 0, "fchmodat" },
    { "fchmodat", PATH_ALTER, "dp-" },
    { "fchmodat2", PATH_ALTER, "dp-F" },
    { "chown", PATH_ALTER, "p--" },
    { "lchown", PATH_ALTER, "p--", 0, "chown" },
    { "fchown", PATH_ALTER, "f--", 0, "fchownat" },
    { "fchownat", PATH_ALTER, "dp--F" },
    { "truncate", PATH_ALTER, "p-" },
    { "utime", PATH_ALTER, "pi", sizeof(struct utimbuf) },
    { "utimes", PATH_ALTER, "pi", TWO_TIMES },
    { "futimesat", PATH_ALTER, "dpi", TWO_TIMES },
    { "utimensat", PATH_ALTER, "dpiF", TWO_TIMES },
    { "setxattr", PATH_ALTER, "psI--" },
    { "lsetxattr", PATH_ALTER, "psI--", 0, "setxattr" },
    { "fsetxattr", PATH_ALTER, "fsI--", 0, "setxattr" },
    { "removexattr", PATH_ALTER, "ps" },
    { "lremovexattr", PATH_ALTER, "ps", 0, "removexattr" },
    { "fremovexattr", PATH_ALTER, "fs", 0, "removexattr" },
    { "mkdir", PATH_MAKE, "p-" },
    { "mkdirat", PATH_MAKE, "dp-" },
    { "mknod", PATH_MAKE, "p--" },
    { "mknodat", PATH_MAKE, "dp--" },
    { "symlink", PATH_MAKE, "sp" },
    { "symlinkat", PATH_MAKE, "sdp" },
    { "unlink", PATH_REMOVE, "p" },
    { "unlinkat", PATH_REMOVE, "dp-" },
    { "rmdir", PATH_REMOVE, "p" },
    { "rename", PATH_RENAME, "pp" },
    { "renameat", PATH_RENAME, "dpdp" },
    { "renameat2", PATH_RENAME, "dpdp-" },
    { "link", PATH_LINK, "pp" },
    { "linkat", PATH_LINK, "dpdpF" },
    { "chdir", PATH_ENTER, "p" },
    { "getcwd", PATH_TELL_FOLDER, "O-" },
    { "execve", PATH_EXECUTE, "p--" },
    { "execveat", PATH_EXECUTE, "dp--F" },
    { "inotify_add_watch", PATH_WATCH, "-pw" },
    { "name_to_handle_at", PATH_WATCH, "dp--F" },
    { "bind", PATH_BIND, "-a-" },
    { "connect", PATH_CONNECT, "-a-" },
    { "sendto", PATH_CONNECT, "----a-" },
};

static const struct path_call *by_number[FILTER_NUMBERS_END];

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(value, if_equal, if_not)                                                              \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(value), if_equal, if_not)
#define GIVE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define HOLD GIVE(SECCOMP_RET_USER_NOTIF)
#define ADD(code, ...)                                                                             \
    buffer_add(code, (struct sock_filter[]){ __VA_ARGS__ },                                        \
               sizeof((struct sock_filter[]){ __VA_ARGS__ }))

/* Each rule finds the call's number loaded, and leaves it so. */
static void add_rule(struct buffer *code, int number)
{
    if (number == SYS_execve) /* the test's first, which the init has prepared */
        ADD(code, SKIP(number, 0, 4), LOAD(args[5]), SKIP(FILTER_OWN_CALL, 1, 0), HOLD, LOAD(nr));
    else if (number == SYS_sendto) /* with no address */
        ADD(code, SKIP(number, 0, 4), LOAD(args[5]), SKIP(0, 1, 0), HOLD, LOAD(nr));
    else if (number == SYS_newfstatat) /* as glibc's fstat() makes it */
        ADD(code, SKIP(number, 0, 6), LOAD(args[0]), SKIP(AT_FDCWD, 2, 0), LOAD(args[3]),
            SKIP(AT_EMPTY_PATH, 1, 0), HOLD, LOAD(nr));
    else
        ADD(code, SKIP(number, 0, 1), HOLD);
}

void path_calls_hold(struct buffer *code)
{
    auto_buffer struct buffer rules = { 0 };
    ADD(&rules, LOAD(nr));
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        int number = seccomp_syscall_resolve_name(calls[i].name);
        if (number < 0 || number >= FILTER_NUMBERS_END)
            continue;
        by_number[number] = &calls[i];
        filter_note_path_call(number);
        add_rule(&rules, number);
    }
    ADD(code, LOAD(arch), SKIP(seccomp_arch_native(), 1, 0),
        BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(rules.size / sizeof(struct sock_filter))));
    buffer_add(code, rules.data, rules.size);
}

const struct path_call *path_call_find(int number)
{
    return number >= 0 && number < FILTER_NUMBERS_END ? by_number[number] : NULL;
}

int path_call_following(const struct path_call *kind, int number)
{
    return kind->following ? seccomp_syscall_resolve_name(kind->following) : number;
}

int path_call_argument(const struct path_call *kind, char letter)
{
    const char *found = strchr(kind->shape, letter);
    return found ? (int)(found - kind->shape) : -1;
}
