#include "controller/sources/catalog.h"

#include "base/path.h"

#include "controller/sources/pattern.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

struct catalog_name {
    const struct test *test;
    unsigned uses;
    UT_hash_handle hh;
};

const struct test_traits test_plain_traits = { 0 };

static struct catalog_name *find_name(const struct catalog *catalog, const char *name)
{
    struct catalog_name *found;
    HASH_FIND_STR(catalog->names, name, found);
    return found;
}

const struct test *catalog_find(const struct catalog *catalog, const char *name)
{
    struct catalog_name *found = find_name(catalog, name);
    return found ? found->test : NULL;
}

static const char *keep_unused_name(struct catalog *catalog, const char *wanted)
{
    struct catalog_name *taken = find_name(catalog, wanted);
    if (!taken)
        return arena_strdup(&catalog->arena, wanted);
    const char *name;
    do
        name = arena_format(&catalog->arena, "%s (%u)", wanted, ++taken->uses);
    while (find_name(catalog, name));
    return name;
}

int catalog_add(struct catalog *catalog, struct test test, struct error *err)
{
    if (catalog->tests.count == CATALOG_MAX_TESTS)
        return error_set(err, 0, "there are more than %d tests\nsplit them over several runs",
                         CATALOG_MAX_TESTS);
    test.name = keep_unused_name(catalog, test.name);
    test.position = (uint32_t)catalog->tests.count;
    if (!test.traits)
        test.traits = &test_plain_traits;
    struct test *kept = arena_copy(&catalog->arena, &test, sizeof test);
    array_push(&catalog->tests, kept);

    struct catalog_name *entry = arena_new(&catalog->arena, struct catalog_name, 1);
    *entry = (struct catalog_name){ .test = kept, .uses = 1 };
    HASH_ADD_KEYPTR(hh, catalog->names, kept->name, strlen(kept->name), entry);
    return 0;
}

const char *const *catalog_keep_list(struct catalog *catalog, const struct strings *list)
{
    if (!list->count)
        return NULL;
    const char **kept = arena_new(&catalog->arena, const char *, list->count + 1);
    for (size_t i = 0; i < list->count; i++)
        kept[i] = arena_strdup(&catalog->arena, list->items[i]);
    return kept;
}

const char *catalog_folder_of(struct catalog *catalog, const char *file)
{
    if (!strchr(file, '/'))
        return catalog->cwd;
    auto_free char *parent = path_parent(file), *real = realpath(parent, NULL);
    return real ? arena_strdup(&catalog->arena, real) : catalog->cwd;
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static int read_by_kind(struct catalog *catalog, const char *source, struct error *err)
{
    if (string_is(source, "-"))
        return list_read(catalog, source, err);
    struct stat info;
    if (stat(source, &info) < 0)
        return error_set(err, errno, "cannot read tests from %s", source);
    if (S_ISDIR(info.st_mode)) {
        auto_free char *testfile = path_join(source, "CTestTestfile.cmake");
        return access(testfile, F_OK) == 0 ? ctest_read(catalog, source, err)
                                           : folder_read(catalog, source, err);
    }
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

int catalog_read(struct catalog *catalog, const char *source, struct error *err)
{
    size_t count_before = catalog->tests.count;
    if (read_by_kind(catalog, source, err) < 0)
        return -1;
    if (catalog->tests.count == count_before)
        strings_format(&catalog->warnings, "%s holds no test",
                       string_is(source, "-") ? "the standard input" : source);
    return 0;
}

void catalog_clear(struct catalog *catalog)
{
    array_each(test, &catalog->tests) {
        struct test_links *links = (*test)->links;
        if (links) {
            free(links->after.items);
            free(links->setups.items);
            free(links->cleanups.items);
        }
    }
    array_each(pattern, &catalog->patterns)
        pattern_free(*pattern);
    HASH_CLEAR(hh, catalog->names);

    free(catalog->patterns.items);
    free(catalog->tests.items);
    strings_clear(&catalog->warnings);
    arena_clear(&catalog->arena);
    *catalog = (struct catalog){ 0 };
}
