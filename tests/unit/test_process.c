/* What a helper program starts with. */
#include "base/fd.h"
#include "base/process.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static void assert_prints(const char *const *argv, const char *expected)
{
    auto_buffer struct buffer out = { 0 };
    struct error err;
    assert_int_equal(process_capture(argv, 60000, &out, &err), 0);
    assert_string_equal(buffer_text(&out), expected);
}

static void test_nothing_is_inherited(void **state)
{
    (void)state;
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    assert_prints((const char *[]){ "grep", "^Sig[BI]", "/proc/self/status", NULL },
                  "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");

    auto_close int stray_fd = fcntl(STDERR_FILENO, F_DUPFD, 20);
    assert_true(stray_fd >= 0);
    assert_prints((const char *[]){ "ls", "/proc/self/fd", NULL }, "0\n1\n2\n3\n"); /* 3 is ls's */
    assert_prints((const char *[]){ "awk", "{ print $1 == $6 }", "/proc/self/stat", NULL }, "1\n");
}

static void test_standard_descriptors_can_change_places(void **state)
{
    (void)state;
    auto_close int out_fd = fd_from_memory("out", "", 0);
    assert_int_equal(dup2(out_fd, STDIN_FILENO), STDIN_FILENO);
    int status = -1;
    waitpid(process_spawn((const char *[]){ "echo", "moved", NULL }, (int[]){ -1, 0, -1 }), &status,
            0);
    char said[16] = "";
    assert_int_equal(status, 0);
    assert_int_equal(pread(out_fd, said, sizeof said - 1, 0), 6);
    assert_string_equal(said, "moved\n");
}

static void test_a_script_needs_no_first_line(void **state)
{
    (void)state;
    char path[] = "/var/tmp/rrun-script-XXXXXX";
    int fd = mkstemp(path);
    assert_true(fd_write_all(fd, "echo \"$2\"\n", 10) == 0 && fchmod(fd, 0700) == 0);
    close(fd);
    assert_prints((const char *[]){ path, "a", "b  c", NULL }, "b  c\n");
    unlink(path);
}

static void test_a_missing_program_is_an_error(void **state)
{
    (void)state;
    assert_int_equal(process_spawn((const char *[]){ "/no/such", NULL }, (int[]){ -1, -1, -1 }),
                     -1);
    assert_int_equal(errno, ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nothing_is_inherited),
        cmocka_unit_test(test_standard_descriptors_can_change_places),
        cmocka_unit_test(test_a_script_needs_no_first_line),
        cmocka_unit_test(test_a_missing_program_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
