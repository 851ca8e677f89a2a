/* The filter that each test loads, asked about every call. The scenarios try some on the kernel. */
#include "sandbox/filter.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/socket.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define HELD SECCOMP_RET_USER_NOTIF
#define ALLOWED SECCOMP_RET_ALLOW

enum {
    DENIALS = 1U << CALL_DENIED,
    TRACING = 1U << CALL_ATTACH | 1U << CALL_CRASH_AHEAD,
    ALL = DENIALS | TRACING | 1U << CALL_RENAME
};

static uint32_t run(const struct sock_fprog *program, const struct seccomp_data *call)
{
    uint32_t value = 0;
    for (const struct sock_filter *step = program->filter;; step++) {
        assert_true(step < program->filter + program->len);
        if (BPF_CLASS(step->code) == BPF_RET)
            return step->k;
        if (BPF_CLASS(step->code) == BPF_LD) {
            memcpy(&value, (const char *)call + step->k, sizeof value);
            continue;
        }
        bool holds = BPF_OP(step->code) == BPF_JEQ   ? value == step->k
                     : BPF_OP(step->code) == BPF_JGE ? value >= step->k
                                                     : value & step->k;
        step += holds ? step->jt : step->jf;
    }
}

static uint32_t answer(unsigned kinds, struct seccomp_data call)
{
    struct sock_fprog program = filter_make_holds(kinds);
    call.arch = call.arch ? call.arch : seccomp_arch_native();
    uint32_t result = run(&program, &call);
    free(program.filter);
    return result;
}

#define ANSWER(kinds, name, ...)                                                                   \
    answer(kinds, (struct seccomp_data){ .nr = SCMP_SYS(name), .args = { __VA_ARGS__ } })

static void test_only_the_denied_calls_are_held_whatever_their_arguments(void **state)
{
    (void)state;
    auto_strings struct strings denied = { 0 };
    strings_split(&denied,
                  "acct add_key adjtimex bpf chroot clock_adjtime clock_settime delete_module "
                  "fanotify_init fanotify_mark finit_module fsconfig fsmount fsopen fspick "
                  "init_module io_uring_enter io_uring_register io_uring_setup ioperm iopl "
                  "kexec_file_load kexec_load keyctl mount mount_setattr move_mount "
                  "open_by_handle_at open_tree perf_event_open pivot_root quotactl quotactl_fd "
                  "reboot request_key setdomainname sethostname setns settimeofday swapoff swapon "
                  "syslog umount2 userfaultfd vhangup",
                  " ");
    for (int number = 0; number < 2 * FILTER_NUMBERS_END; number++) {
        auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
        struct seccomp_data call = { .nr = number, .args = { AF_UNIX } };
        uint32_t right = string_is(name, "clone3")                ? SECCOMP_RET_ERRNO | ENOSYS
                         : name && strings_contain(&denied, name) ? HELD
                                                                  : ALLOWED;
        assert_int_equal(answer(DENIALS, call), right);
        assert_int_equal(answer(ALL, call), name && string_after(name, "rename") ? HELD : right);
        assert_int_equal(answer(TRACING, call), ALLOWED);
    }
}

static void test_calls_of_another_architecture_are_denied(void **state)
{
    (void)state;
    struct seccomp_data foreign[] = { { .arch = SCMP_ARCH_X86, .nr = 3 }, { .nr = 0x40000000 } };
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        assert_int_equal(answer(DENIALS, foreign[i]), HELD);
        assert_int_equal(answer(TRACING, foreign[i]), ALLOWED);
    }
}

static void test_some_calls_are_held_by_an_argument(void **state)
{
    (void)state;
    assert_int_equal(ANSWER(ALL, clone, CLONE_VM | CLONE_THREAD), ALLOWED);
    assert_int_equal(ANSWER(ALL, clone, CLONE_VM | CLONE_NEWUSER), HELD);
    assert_int_equal(ANSWER(ALL, unshare, 1ULL << 32 | CLONE_NEWNS), HELD);
    assert_int_equal(ANSWER(ALL, socket, AF_NETLINK), ALLOWED);
    assert_int_equal(ANSWER(ALL, socket, AF_VSOCK), HELD);
    assert_int_equal(ANSWER(ALL, socketpair, AF_INET), HELD);
    assert_int_equal(ANSWER(ALL, ptrace, PTRACE_TRACEME), HELD);
    assert_int_equal(ANSWER(ALL, ptrace, PTRACE_ATTACH, [5] = FILTER_OWN_CALL), HELD);
    assert_int_equal(ANSWER(ALL, ptrace, PTRACE_SEIZE), HELD);
    assert_int_equal(ANSWER(ALL, ptrace, PTRACE_SEIZE, [5] = FILTER_OWN_CALL), ALLOWED);
    assert_int_equal(ANSWER(DENIALS, ptrace, PTRACE_ATTACH), ALLOWED);
    assert_int_equal(ANSWER(ALL, tgkill, 1, 1, SIGABRT), HELD);
    assert_int_equal(ANSWER(ALL, tgkill, SIGABRT, SIGABRT, SIGUSR1), ALLOWED);
    assert_int_equal(ANSWER(ALL, renameat2, [5] = FILTER_OWN_CALL), ALLOWED);
    assert_int_equal(ANSWER(ALL, mount, [5] = FILTER_OWN_CALL), HELD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_denied_calls_are_held_whatever_their_arguments),
        cmocka_unit_test(test_calls_of_another_architecture_are_denied),
        cmocka_unit_test(test_some_calls_are_held_by_an_argument),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
