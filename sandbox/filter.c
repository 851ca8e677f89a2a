#include "sandbox/filter.h"

#include "base/fd.h"
#include "base/strings.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PROGRAM_MAX_BYTES = BPF_MAXINSNS * sizeof(struct sock_filter),
    FAMILIES_END = 64,
    X32_NUMBERS = 0x40000000 /* the calls of that ABI claim to be x86-64's, and start here */
};

/* Plain BPF, for all but the allow-list. The kernel compiles the holds anew for each test, and
 * libseccomp's form of the same rules is much longer. A jump skips instructions. */
#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(offset))
/* Its low half, which is all that the kernel reads of a number or a set of flags. */
#define LOAD_ARGUMENT(index) LOAD(offsetof(struct seccomp_data, args) + (index) * sizeof(uint64_t))
#define JUMP(test, value, if_so, if_not)                                                           \
    BPF_JUMP(BPF_JMP | (test) | BPF_K, (uint32_t)(value), if_so, if_not)
#define SKIP(value, if_equal, if_not) JUMP(BPF_JEQ, value, if_equal, if_not)
#define GIVE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define IF_CALL(number, length)                                                                    \
    LOAD(offsetof(struct seccomp_data, arch)), SKIP(seccomp_arch_native(), 0, (length) + 2),       \
        LOAD(offsetof(struct seccomp_data, nr)), SKIP(number, 0, length)

static const char allowed[] =
    /* files */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl "
    "fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate "
    "futimesat getcwd getdents getdents64 getxattr ioctl lchown lgetxattr link linkat listxattr "
    "llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat name_to_handle_at "
    "newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile "
    "setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate "
    "umask unlink unlinkat utime utimensat utimes vmsplice write writev cachestat "
    /* waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch inotify_init "
    "inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup "
    "io_submit poll ppoll pselect6 select "
    /* memory; GPU runtimes use the NUMA calls and memfd_create */
    "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create migrate_pages "
    "mincore "
    "mlock mlock2 mlockall mmap move_pages mprotect mremap msync munlock munlockall munmap "
    "pkey_alloc pkey_free pkey_mprotect remap_file_pages set_mempolicy set_mempolicy_home_node "
    /* processes; sanitizers and debuggers use ptrace, and Intel's driver pidfd_getfd */
    "arch_prctl capget capset clone clone3 execve execveat exit exit_group fork get_robust_list "
    "getcpu getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getresgid "
    "getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set kcmp "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self personality pidfd_getfd "
    "pidfd_open prctl prlimit64 process_vm_readv process_vm_writev ptrace rseq "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam "
    "sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setfsgid setfsuid "
    "setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid "
    "setuid unshare vfork wait4 waitid "
    /* signals and time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause "
    "pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd "
    "signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime times tkill "
    /* sockets and other IPC */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown socketpair mq_getsetattr mq_notify "
    "mq_open "
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop "
    "semtimedop shmat shmctl shmdt shmget "
    /* the machine */
    "getrandom sysinfo uname";

/* The denied calls. The allow-list lets them through, since a spawner needs some of them. Each
 * init's own filter then denies them, and names them in a note. */
static const char denied[] =
    "mount umount2 pivot_root chroot setns open_tree move_mount fsopen fsconfig fsmount fspick "
    "mount_setattr open_by_handle_at init_module finit_module delete_module kexec_load "
    "kexec_file_load reboot swapon swapoff acct quotactl quotactl_fd syslog vhangup bpf "
    "perf_event_open userfaultfd io_uring_setup io_uring_enter io_uring_register add_key keyctl "
    "request_key fanotify_init fanotify_mark settimeofday clock_settime clock_adjtime adjtimex "
    "sethostname setdomainname iopl ioperm";

enum {
    NAMESPACE_FLAGS = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |
                      CLONE_NEWPID | CLONE_NEWNET
};

/* Other families reach past a network namespace (vsock does), or load kernel modules. */
static const unsigned allowed_families[] = { AF_UNIX, AF_INET, AF_INET6, AF_NETLINK };

static bool family_is_allowed(unsigned family)
{
    for (size_t i = 0; i < COUNT_OF(allowed_families); i++)
        if (family == allowed_families[i])
            return true;
    return false;
}

static int add_names(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    auto_strings struct strings list = { 0 };
    strings_split(&list, names, " ");
    array_each(name, &list) {
        /* A name that this libseccomp or this architecture lacks stays at ENOSYS. */
        int number = seccomp_syscall_resolve_name(*name);
        int result = number < 0 ? 0 : seccomp_rule_add(filter, action, number, 0);
        if (result < 0)
            return result;
    }
    return 0;
}

static int add_allowed(scmp_filter_ctx filter)
{
    int result = add_names(filter, SCMP_ACT_ALLOW, allowed);
    result = result ? result : add_names(filter, SCMP_ACT_ALLOW, denied);
    /* Anything but a small number stops here, whatever its low half is. */
    return result ? result
                  : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1,
                                     SCMP_A0(SCMP_CMP_MASKED_EQ, ~(uint64_t)(FAMILIES_END - 1), 0));
}

static int compile_allow_list(struct buffer *program, struct error *err)
{
    /* libseccomp 2.5 exports only to a descriptor. */
    auto_close int fd = fd_from_memory("filter", "", 0);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = filter && fd >= 0 ? 0 : -ENOMEM;
    /* Calls of another architecture, such as a 32-bit program's, are left for the denials
     * to name. */
    result = result ? result : seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW);
    result = result ? result : seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
    result = result ? result : add_allowed(filter);
    result = result ? result : seccomp_export_bpf(filter, fd);
    seccomp_release(filter);
    if (!result && (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, PROGRAM_MAX_BYTES, program) < 0))
        result = -errno;
    return result ? error_set(err, -result, "cannot build the seccomp filter") : 0;
}

static struct sock_fprog as_program(const struct buffer *code)
{
    return (struct sock_fprog){ (unsigned short)(code->size / sizeof(struct sock_filter)),
                                (void *)code->data };
}

static int load(const struct sock_fprog *program, unsigned long flags, struct error *err)
{
    /* Without SPEC_ALLOW, kernels before 5.16 slow a filtered process down with mitigations. */
    long result = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (result == 0)
        result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                         flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, program);
    if (result >= 0)
        return (int)result;
    error_format(err, errno, "cannot load the seccomp filter");
    return err->code != EINVAL && err->code != ENOSYS
               ? -1
               : error_hint(err, "it needs Linux 5.5 or later with CONFIG_SECCOMP_FILTER; "
                                 "--sandbox off runs without it");
}

int filter_load_allow_list(struct error *err)
{
    auto_buffer struct buffer code = { 0 };
    if (compile_allow_list(&code, err) < 0)
        return -1;
    struct sock_fprog program = as_program(&code);
    return load(&program, 0, err);
}

int filter_load_own_ids(uid_t uid, gid_t gid, struct error *err)
{
    /* A letter for each argument: a user, a group or something else. */
    static const struct {
        int number;
        const char *arguments;
    } calls[] = { { SCMP_SYS(setuid), "u" },      { SCMP_SYS(setreuid), "uu" },
                  { SCMP_SYS(setresuid), "uuu" }, { SCMP_SYS(setgid), "g" },
                  { SCMP_SYS(setregid), "gg" },   { SCMP_SYS(setresgid), "ggg" },
                  { SCMP_SYS(chown), "-ug" },     { SCMP_SYS(fchown), "-ug" },
                  { SCMP_SYS(lchown), "-ug" },    { SCMP_SYS(fchownat), "--ug" } };
    auto_buffer struct buffer code = { 0 };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        for (uint32_t at = 0; calls[i].arguments[at]; at++) {
            char kind = calls[i].arguments[at];
            /* An id is the low half of its argument, and -1 leaves it as it is. */
            struct sock_filter rule[] = { IF_CALL(calls[i].number, 4), LOAD_ARGUMENT(at),
                                          SKIP(kind == 'u' ? uid : gid, 2, 0), SKIP(-1, 1, 0),
                                          GIVE(SECCOMP_RET_ERRNO | EPERM) };
            if (kind != '-')
                buffer_add(&code, rule, sizeof rule);
        }
    buffer_add(&code, &(struct sock_filter)GIVE(SECCOMP_RET_ALLOW), sizeof(struct sock_filter));
    struct sock_fprog program = as_program(&code);
    return load(&program, 0, err);
}

#define EMIT(code, ...)                                                                            \
    buffer_add(code, (struct sock_filter[]){ __VA_ARGS__ },                                        \
               sizeof((struct sock_filter[]){ __VA_ARGS__ }))

/* These stand in a jump for the two answers at the program's end, until it is complete. */
enum {
    TO_ALLOW = 254,
    TO_HOLD = 255
};

static void add_answers(struct buffer *code)
{
    EMIT(code, GIVE(SECCOMP_RET_ALLOW), GIVE(SECCOMP_RET_USER_NOTIF));
    struct sock_fprog program = as_program(code);
    for (int i = 0; i < program.len; i++) {
        uint8_t *jumps[] = { &program.filter[i].jt, &program.filter[i].jf };
        for (size_t side = 0; side < COUNT_OF(jumps); side++)
            if (*jumps[side] >= TO_ALLOW)
                *jumps[side] = (uint8_t)(program.len - 3 - i + *jumps[side] - TO_ALLOW);
    }
}

static void add_denials_by_argument(struct buffer *code)
{
    /* clone3's flags lie in memory, where no filter can look. After ENOSYS, glibc uses clone. */
    EMIT(code, SKIP(SCMP_SYS(clone3), 0, 1), GIVE(SECCOMP_RET_ERRNO | ENOSYS));
    EMIT(code, SKIP(SCMP_SYS(clone), 1, 0), SKIP(SCMP_SYS(unshare), 0, 2), LOAD_ARGUMENT(0),
         JUMP(BPF_JSET, NAMESPACE_FLAGS, TO_HOLD, TO_ALLOW));
    /* This call makes sockets too, and loads a family's module even if it then fails. */
    EMIT(code, SKIP(SCMP_SYS(socketpair), 0, 2), LOAD_ARGUMENT(0),
         SKIP(AF_UNIX, TO_ALLOW, TO_HOLD));
    EMIT(code, SKIP(SCMP_SYS(socket), 0, 1 + COUNT_OF(allowed_families)), LOAD_ARGUMENT(0));
    for (size_t i = 0; i < COUNT_OF(allowed_families); i++)
        EMIT(code,
             SKIP(allowed_families[i], TO_ALLOW, i + 1 < COUNT_OF(allowed_families) ? 0 : TO_HOLD));
}

static void mark_names(bool is_held[FILTER_NUMBERS_END], const char *names)
{
    auto_strings struct strings list = { 0 };
    strings_split(&list, names, " ");
    array_each(name, &list) {
        int number = seccomp_syscall_resolve_name(*name);
        if (number >= 0 && number < FILTER_NUMBERS_END)
            is_held[number] = true;
    }
}

/* One comparison for a number that stands alone, and two for a run of them. Runs come in rising
 * order, so a number below one is in none of the rest. */
static void add_numbers(struct buffer *code, const bool is_held[FILTER_NUMBERS_END])
{
    for (int first = 0, end; first < FILTER_NUMBERS_END; first = end + 1) {
        for (end = first; end < FILTER_NUMBERS_END && is_held[end];)
            end++;
        if (end == first + 1)
            EMIT(code, SKIP(first, TO_HOLD, 0));
        else if (end > first)
            EMIT(code, JUMP(BPF_JGE, first, 0, TO_ALLOW), JUMP(BPF_JGE, end, 0, TO_HOLD));
    }
}

struct sock_fprog filter_make_holds(unsigned kinds)
{
    struct buffer code = { 0 };
    bool is_held[FILTER_NUMBERS_END] = { 0 };
    uint8_t if_foreign = kinds & 1U << CALL_DENIED ? TO_HOLD : TO_ALLOW;
    EMIT(&code, LOAD(offsetof(struct seccomp_data, arch)),
         SKIP(seccomp_arch_native(), 0, if_foreign), LOAD(offsetof(struct seccomp_data, nr)),
         JUMP(BPF_JGE, X32_NUMBERS, if_foreign, 0));
    if (kinds & 1U << CALL_DENIED) {
        mark_names(is_held, denied);
        add_denials_by_argument(&code);
    }
    if (kinds & 1U << CALL_ATTACH)
        EMIT(&code, SKIP(SCMP_SYS(ptrace), 0, 6), LOAD_ARGUMENT(0),
             SKIP(PTRACE_TRACEME, TO_HOLD, 0), SKIP(PTRACE_ATTACH, TO_HOLD, 0),
             SKIP(PTRACE_SEIZE, 0, TO_ALLOW), LOAD_ARGUMENT(5),
             SKIP(FILTER_OWN_CALL, TO_ALLOW, TO_HOLD));
    if (kinds & 1U << CALL_CRASH_AHEAD)
        EMIT(&code, SKIP(SCMP_SYS(tgkill), 0, 2), LOAD_ARGUMENT(2),
             SKIP(SIGABRT, TO_HOLD, TO_ALLOW));
    if (kinds & 1U << CALL_RENAME) {
        mark_names(is_held, "rename renameat");
        EMIT(&code, SKIP(SCMP_SYS(renameat2), 0, 2), LOAD_ARGUMENT(5),
             SKIP(FILTER_OWN_CALL, TO_ALLOW, TO_HOLD));
    }
    add_numbers(&code, is_held);
    add_answers(&code);
    return as_program(&code);
}

/* Jumps are relative, so this can stand before a compiled program. */
static void add_exception(struct buffer *code, int number)
{
    struct sock_filter rule[] = { IF_CALL(number, 1), GIVE(SECCOMP_RET_ALLOW) };
    buffer_add(code, rule, sizeof rule);
}

void filter_add_hold(struct buffer *code, const struct filter_hold *hold)
{
    bool if_equal = hold->when == HOLD_IF_EQUAL;
    struct sock_filter always[] = { IF_CALL(hold->number, 1), GIVE(SECCOMP_RET_USER_NOTIF) };
    struct sock_filter by_argument[] = { IF_CALL(hold->number, 3), LOAD_ARGUMENT(hold->argument),
                                         SKIP(hold->value, !if_equal, if_equal),
                                         GIVE(SECCOMP_RET_USER_NOTIF) };
    if (hold->when == HOLD_ALWAYS)
        buffer_add(code, always, sizeof always);
    else
        buffer_add(code, by_argument, sizeof by_argument);
}

bool filter_hold_matches(const struct filter_hold *hold, const struct held_call *call)
{
    bool is_equal = (uint32_t)call->arguments[hold->argument] == hold->value;
    return call->number == hold->number && call->architecture == seccomp_arch_native() &&
           (hold->when == HOLD_ALWAYS || is_equal == (hold->when == HOLD_IF_EQUAL));
}

struct sock_fprog filter_with_exceptions(const struct sock_fprog *program,
                                         const struct strings *allowed_calls)
{
    struct buffer code = { 0 };
    auto_strings struct strings names = { 0 };
    strings_split(&names, allowed_calls->count ? denied : "", " ");
    array_each(name, &names)
        array_each(prefix, allowed_calls)
            if (string_after(*name, *prefix))
                add_exception(&code, seccomp_syscall_resolve_name(*name));
    buffer_add(&code, program->filter, program->len * sizeof *program->filter);
    return as_program(&code);
}

int filter_load_holds(const struct sock_fprog *program, const struct strings *allowed_calls,
                      struct error *err)
{
    struct sock_fprog whole = filter_with_exceptions(program, allowed_calls);
    int fd = load(&whole, SECCOMP_FILTER_FLAG_NEW_LISTENER, err);
    free(whole.filter);
    return fd;
}

/* Like the filter itself, this holds for the whole process. */
static bool is_path_call[FILTER_NUMBERS_END];

void filter_note_path_call(int number)
{
    is_path_call[number] = true;
}

enum call_kind filter_call_kind(int number)
{
    if (number == SCMP_SYS(ptrace))
        return CALL_ATTACH;
    if (number == SCMP_SYS(tgkill))
        return CALL_CRASH_AHEAD;
    if (number == SCMP_SYS(rename) || number == SCMP_SYS(renameat) || number == SCMP_SYS(renameat2))
        return CALL_RENAME;
    return number >= 0 && number < FILTER_NUMBERS_END && is_path_call[number] ? CALL_PATH
                                                                              : CALL_DENIED;
}

bool filter_next_call(int listener_fd, struct held_call *ret)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return false;
    *ret = (struct held_call){ .kind = call.data.arch == seccomp_arch_native()
                                           ? filter_call_kind(call.data.nr)
                                           : CALL_DENIED,
                               .id = call.id,
                               .tid = (pid_t)call.pid,
                               .number = call.data.nr,
                               .architecture = call.data.arch };
    memcpy(ret->arguments, call.data.args, sizeof ret->arguments);
    /* This call can be held both to be served and to be denied. */
    if (ret->number == SCMP_SYS(socket) && !family_is_allowed((unsigned)ret->arguments[0]))
        ret->kind = CALL_DENIED;
    return true;
}

bool filter_call_waits(int listener_fd, const struct held_call *call)
{
    return ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

void filter_answer(int listener_fd, const struct held_call *call)
{
    struct seccomp_notif_resp answer = { .id = call->id };
    if (call->kind == CALL_DENIED)
        answer.error = -EPERM;
    else
        answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    (void)ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

char *filter_name_call(const struct held_call *call)
{
    auto_free char *name = seccomp_syscall_resolve_num_arch(call->architecture, call->number);
    if (call->architecture != seccomp_arch_native() || !name)
        return xstrdup("of another architecture, such as a 32-bit program's");
    if (string_after(name, "socket"))
        return xformat("%s (address family %d)", name, (int)call->arguments[0]);
    bool makes_namespaces = string_is(name, "clone") || string_is(name, "unshare");
    return xformat("%s%s", name, makes_namespaces ? " (new namespaces)" : "");
}
