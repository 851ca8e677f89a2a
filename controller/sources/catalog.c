#include "controller/sources/catalog.h"

#include "base/path.h"
#include "controller/sources/pattern.h"

#include <stdlib.h>
#include <uthash.h>

struct catalog_name {
    const struct test *test;
    unsigned uses;
    UT_hash_handle hh;
};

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

static void add_name(struct catalog *catalog, const struct test *test)
{
    struct catalog_name *entry = arena_new(&catalog->arena, struct catalog_name, 1);
    *entry = (struct catalog_name){ .test = test, .uses = 1 };
    HASH_ADD_KEYPTR(hh, catalog->names, test->name, strlen(test->name), entry);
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
    if (catalog->adapt)
        catalog->adapt(catalog, &test, catalog->adapt_context);
    struct test *kept = arena_copy(&catalog->arena, &test, sizeof test);
    array_push(&catalog->tests, kept);
    add_name(catalog, kept);
    return 0;
}

void catalog_name_case(struct catalog *catalog, struct test *test)
{
    const struct test *owner;
    for (unsigned number = 2; (owner = catalog_find(catalog, test->name)); number++) {
        /* The same case, as another cell has listed it. */
        if (owner->source_name == test->source_name && string_is(owner->case_name, test->case_name))
            return;
        test->name = arena_format(&catalog->arena, "%s (%u)", test->case_name, number);
    }
    add_name(catalog, test);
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
    strings_clear(&catalog->unsplit);
    arena_clear(&catalog->arena);
    *catalog = (struct catalog){ 0 };
}
