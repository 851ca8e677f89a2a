/* Which of the caller's paths are hidden, wide or the system's. */
#include "base/path.h"
#include "controller/files/find/fence.h"
#include "controller/files/find/places.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

#define CWD "/no/such/build/[x]"

static bool hides(const char *glob, const char *below_cwd)
{
    struct file_settings settings = { .cwd = CWD, .private_paths = { CWD "/state" } };
    struct fence fence;
    struct error err;
    if (glob)
        strings_add(&settings.hide, glob);
    assert_int_equal(fence_init(&fence, &settings, &err), 0);
    auto_free char *path = path_join(CWD, below_cwd);
    bool result = fence_hides(&fence, path);
    fence_clear(&fence);
    strings_clear(&settings.hide);
    return result;
}

static void test_globs(void **state)
{
    (void)state;
    static const struct {
        const char *glob, *hidden, *shown;
    } cases[] = {
        { NULL, "a/.git/config", "a/.gitignore" },
        { NULL, ".GIT/hooks", "x.git" },
        { NULL, "state/runs", "states" },
        { NULL, "/proc/self/environ", "/process" },
        { "*.key", "a/.b.key/c", "a.key2" },
        { "secrets/", "a/secrets/b", "mysecrets" },
        { "a//b", "x/a/b", "xa/b" },
        { "**/*.pem", "top.pem", "pem" },
        { "logs/**/*.log", "logs/a.log", "a.log" },
        { "a/**/keys/**/*.key", "a/keys/b.key", "a/b.key" },
        { "a/**/keys/**/*.key", "a/x/keys/b.key", "keys/b.key" },
        { "a/**/**/b", "a/b", "ab" },
        { "logs/**", "logs/a/b", "logs2/a" },
        { "./notes", "notes/a", "a/notes" },
        { "./*.db", "a.db", "/no/such/a.db" },
        { "../other", "/no/such/build/other/a", "other" },
        { "/no/such/d*", "/no/such/data/a", "data" },
        { "build", "a/build/b", "a/b" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (!hides(cases[i].glob, cases[i].hidden))
            fail_msg("%s does not hide %s", cases[i].glob, cases[i].hidden);
        if (hides(cases[i].glob, cases[i].shown))
            fail_msg("%s hides %s", cases[i].glob, cases[i].shown);
    }
}

static void test_wide_folders(void **state)
{
    (void)state;
    const char *wide[] = { "/", "/tmp", "/u", "/u/me", "/u/me/.local", "/home/you", "/usr/local" };
    const char *narrow[] = { "/tmp/a", "/u/me/src", "/u/me2", "/usr/local/cuda", "/opt/rocm" };
    for (size_t i = 0; i < COUNT_OF(wide); i++)
        assert_true(place_is_wide(wide[i], "/u/me"));
    for (size_t i = 0; i < COUNT_OF(narrow); i++)
        assert_false(place_is_wide(narrow[i], "/u/me"));
}

static void test_what_is_the_runners(void **state)
{
    (void)state;
    assert_true(place_is_system("/usr/lib/libz.so.1") && place_is_system("/lib64"));
    assert_false(place_is_system("/usr/local/lib") || place_is_system("/library"));
    assert_true(library_is_driver("libcuda.so.1") && library_is_driver("libGLX_nvidia.so.0"));
    assert_false(library_is_driver("libcudart.so.12") || library_is_driver("libze_loader.so.1"));
    assert_true(library_is_glibc("libm.so.6") && library_is_glibc("ld-linux-x86-64.so.2"));
    assert_false(library_is_glibc("libcrypt.so.1") || library_is_glibc("libc++.so.1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_globs),
        cmocka_unit_test(test_wide_folders),
        cmocka_unit_test(test_what_is_the_runners),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
