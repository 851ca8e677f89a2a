#include "controller/sources/sources.h"

#include "base/path.h"
#include "base/words.h"
#include "controller/sources/frameworks/table.h"
#include "controller/sources/readers.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static int read_with_prefix(struct catalog *catalog, const struct framework *framework,
                            const char *source, struct error *err)
{
    auto_strings struct strings arguments = { 0 }, command = { 0 };
    size_t size;
    struct test_traits *traits = arena_copy(&catalog->arena, &test_plain_traits, sizeof *traits);
    if (words_split(source + strlen(framework->prefix), &arguments, &size, err) < 0 ||
        framework->make_source(catalog, &arguments, &command, traits, err) < 0)
        return error_context(err, "%s", source);
    struct test test = { .name = source,
                         .argv = catalog_keep_list(catalog, &command),
                         .cwd = catalog->cwd,
                         .traits = traits,
                         .framework = framework,
                         .kind = TEST_UNLISTED };
    return catalog_add(catalog, test, err);
}

static bool folder_holds(const char *folder, const char *name)
{
    auto_free char *path = path_join(folder, name);
    return access(path, F_OK) == 0;
}

/* Meson, unlike ctest, knows its tests only at the top. */
static void warn_if_part_of_meson(struct catalog *catalog, const char *source)
{
    auto_free char *top = realpath(source, NULL);
    for (char *slash; top && (slash = strrchr(top, '/')) != top;) {
        *slash = 0;
        if (!folder_holds(top, "meson-private"))
            continue;
        strings_format(&catalog->warnings,
                       "the programs in %s run without the arguments and rules that Meson has for "
                       "them\nfor Meson's tests give %s, and choose with --label or --filter",
                       source, top);
        return;
    }
}

static int read_folder(struct catalog *catalog, const char *source, struct error *err)
{
    if (folder_holds(source, "meson-private"))
        return meson_read(catalog, source, err);
    if (folder_holds(source, "CTestTestfile.cmake"))
        return ctest_read(catalog, source, err);
    warn_if_part_of_meson(catalog, source);
    return folder_read(catalog, source, err);
}

static int read_by_kind(struct catalog *catalog, const char *source, struct error *err)
{
    if (string_is(source, "-"))
        return list_read(catalog, source, err);
    const struct framework *framework = framework_of_source(source);
    if (framework)
        return read_with_prefix(catalog, framework, source, err);
    struct stat info;
    if (stat(source, &info) < 0)
        return error_set(err, errno, "cannot read tests from %s", source);
    if (S_ISDIR(info.st_mode))
        return read_folder(catalog, source, err);
    if (has_extension(source, ".txt"))
        return list_read(catalog, source, err);
    if (has_extension(source, ".jsonl"))
        return manifest_read(catalog, source, err);
    if (S_ISREG(info.st_mode) && access(source, X_OK) == 0)
        return executable_read(catalog, source, err);
    return error_set(err, 0,
                     "%s is not an executable, a folder, a list (*.txt) or a manifest (*.jsonl)\n"
                     "if it is a program, run chmod +x on it",
                     source);
}

int source_read(struct catalog *catalog, const char *source, struct error *err)
{
    size_t count_before = catalog->tests.count;
    if (read_by_kind(catalog, source, err) < 0)
        return -1;
    if (catalog->tests.count == count_before)
        strings_format(&catalog->warnings, "%s holds no test",
                       string_is(source, "-") ? "the standard input" : source);
    return 0;
}
