/* Opening and listing files by their paths. */
#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static char *top;

static int make_folder(void **state)
{
    (void)state;
    char name[] = "/tmp/rrun-files-XXXXXX";
    top = mkdtemp(name) ? realpath(name, NULL) : NULL;
    auto_close int fd = top ? folder_open(AT_FDCWD, top) : -1;
    return fd < 0 || mkdirat(fd, "real", 0700) < 0 || mkdirat(fd, "real/inner", 0700) < 0
               ? -1
               : symlinkat("real", fd, "link");
}

static int remove_folder(void **state)
{
    (void)state;
    int result = folder_remove(AT_FDCWD, top);
    free(top);
    return result;
}

static bool opens(const char *path, int flags)
{
    auto_free char *whole = path_join(top, path);
    auto_close int fd = file_open_without_links(whole, flags);
    return fd >= 0;
}

/* openat2() refuses O_NONBLOCK beside O_PATH, so the second round goes folder by folder. */
static void test_no_link_is_followed_with_or_without_openat2(void **state)
{
    (void)state;
    for (int extra = 0; extra <= O_NONBLOCK; extra += O_NONBLOCK) {
        int flags = O_PATH | O_DIRECTORY | extra;
        assert_true(opens("/", flags));
        assert_true(opens("real/inner", flags));
        assert_false(opens("link", flags));
        assert_false(opens("link/inner", flags));
        assert_int_equal(file_open_without_links(".", flags), -1);
    }
}

static void test_a_listing_is_sorted_and_has_no_dots(void **state)
{
    (void)state;
    auto_strings struct strings names = { 0 };
    assert_int_equal(folder_list(AT_FDCWD, top, &names), 0);
    auto_free char *joined = strings_join(&names, " "), *missing = path_join(top, "missing");
    assert_string_equal(joined, "link real");
    assert_int_equal(folder_list(AT_FDCWD, missing, &names), -1);
    assert_int_equal(errno, ENOENT);
}

static void test_paths_of_every_length_are_whole(void **state)
{
    (void)state;
    for (int width = 1; width < 1100; width++) {
        auto_free char *name = xformat("%0*d", width, 7), *path = path_join("/", name);
        assert_int_equal(strspn(path + 1, "0"), width - 1);
        assert_string_equal(path + width, "7");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_link_is_followed_with_or_without_openat2),
        cmocka_unit_test(test_a_listing_is_sorted_and_has_no_dots),
        cmocka_unit_test(test_paths_of_every_length_are_whole),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
