/* Asks ctest for the tests of a CMake build tree. */
#include "base/files.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "controller/sources/ctest/ctest.h"
#include "controller/sources/readers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Even a listing overwrites ctest's log of the last run, so ctest works in a folder of its own,
 * which leads to the tree. */
static int write_stand_in(const char *stand_in, const char *folder)
{
    auto_free char *tests = xformat("subdirs([====[%s]====])\n", folder);
    auto_free char *real_custom = ctest_custom_file(folder);
    auto_free char *custom = xformat("include([====[%s]====] OPTIONAL)\n", real_custom);
    auto_free char *tests_path = path_join(stand_in, "CTestTestfile.cmake");
    auto_free char *custom_path = path_join(stand_in, "CTestCustom.cmake");
    if (file_replace(tests_path, tests, strlen(tests), 0600) < 0)
        return -1;
    return file_replace(custom_path, custom, strlen(custom), 0600);
}

static int run_ctest(const char *folder, const char *config, struct buffer *json,
                     struct buffer *verbose, struct error *err)
{
    const char *parent = getenv("TMPDIR");
    auto_free char *stand_in = path_join(parent && *parent ? parent : "/tmp", "rrun-ctest-XXXXXX");
    if (!mkdtemp(stand_in))
        return error_set(err, errno, "cannot make the folder %s", stand_in);
    auto_free char *resources = ctest_resource_file(folder);
    const char *argv[10] = { "ctest", "-V", "-N", "--test-dir", stand_in };
    const char **rest = argv + 5;
    if (config) {
        *rest++ = "-C";
        *rest++ = config;
    }
    /* ctest would look for a relative one in the stand-in. */
    if (resources) {
        *rest++ = "--resource-spec-file";
        *rest = resources;
    }
    /* The JSON listing comes second, since ctest then fails without a word. */
    int result = write_stand_in(stand_in, folder) < 0
                     ? error_set(err, errno, "cannot write in %s", stand_in)
                     : process_capture(argv, SOURCE_LISTING_TIMEOUT_MS, verbose, err);
    argv[1] = "--show-only=json-v1";
    if (result == 0)
        result = process_capture(argv, SOURCE_LISTING_TIMEOUT_MS, json, err);
    (void)folder_remove(AT_FDCWD, stand_in);
    return result;
}

int ctest_read(struct catalog *catalog, const char *folder, struct error *err)
{
    auto_buffer struct buffer out = { 0 }, verbose = { 0 };
    auto_free char *real = realpath(folder, NULL);
    if (!real)
        return error_set(err, errno, "cannot read tests from %s", folder);
    if (run_ctest(real, catalog->build_config, &out, &verbose, err) < 0)
        return error_context(err, "cannot list the tests of %s", folder);
    /* Scripts that discover tests may print before the listing. */
    const char *text = buffer_text(&out), *start = strstr(text, "{\n  \"backtraceGraph\"");
    json_error_t problem;
    json_auto_t *listing = json_loads(start ? start : text, JSON_DISABLE_EOF_CHECK, &problem);
    if (!listing)
        return error_set(err, 0, "cannot read ctest's listing of %s: %s", folder, problem.text);
    buffer_clear(&out);
    if (text_valid_size(buffer_text(&verbose), verbose.size) < verbose.size)
        strings_format(&catalog->warnings,
                       "tests of %s have bytes that are not UTF-8, which ctest's listing garbles\n"
                       "their names, commands and variables may be wrong; 'ctest -N -V' shows them",
                       folder);
    return ctest_read_listing(catalog, listing, buffer_text(&verbose), real, err);
}
