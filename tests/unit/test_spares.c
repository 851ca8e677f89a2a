/* The namespaces that wait for a later test. */
#include "base/fd.h"
#include "sandbox/view/spare.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum {
    USUAL_OPEN_FILES = 1024,
    USEFUL_SPARES = 16
};

/* The messages carry no descriptors, which would count against this user's other processes. */
static void test_spares_leave_tests_room_to_pass_descriptors(void **state)
{
    (void)state;
    struct spares spares;
    struct error err;
    assert_int_equal(spares_open(&spares, 1000, &err), 0);
    unsigned count = 0;
    while (fd_send(spares.sockets[1], "", 1, NULL, 0) == 0)
        count++;
    assert_int_equal(errno, EAGAIN);
    assert_in_range(count, USEFUL_SPARES, USUAL_OPEN_FILES / 2 / SPARE_FDS);
    fd_close(&spares.sockets[0]);
    fd_close(&spares.sockets[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_spares_leave_tests_room_to_pass_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
