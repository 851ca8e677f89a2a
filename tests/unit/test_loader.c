/* A loader that is refreshed sees what has become of its files. */
#include "base/files.h"
#include "base/loader.h"
#include "base/path.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static void test_a_refresh_shows_a_replaced_library(void **state)
{
    (void)state;
    char folder[] = "/tmp/rrun-loader-XXXXXX";
    assert_non_null(mkdtemp(folder));
    struct loader loader = { 0 };
    auto_free char *path = path_join(folder, "library");
    static const char *const names[] = { "libc.so.6", "libm.so.6" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_null(loader_read(&loader, path));
        for (size_t j = 0; j < COUNT_OF(names); j++) {
            const char *name = names[(i + j) % COUNT_OF(names)];
            auto_free char *target = loader_search_system(&loader, name);
            (void)unlink(path);
            assert_int_equal(symlink(target, path), 0);
            loader_refresh(&loader);
            assert_string_equal(loader_read(&loader, path)->soname, name);
        }
        assert_int_equal(unlink(path), 0);
        assert_non_null(loader_read(&loader, path));
        loader_refresh(&loader);
    }
    loader_clear(&loader);
    assert_int_equal(folder_remove(AT_FDCWD, folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_a_refresh_shows_a_replaced_library) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
