#include "controller/suite/selection.h"

#include "base/units.h"
#include "controller/sources/frameworks/framework.h"

#include <stdlib.h>

int selection_set_shard(struct selection *selection, const char *text, struct error *err)
{
    auto_free char *copy = xstrdup(text);
    char *after_slash = copy;
    strsep(&after_slash, "/");
    int64_t shard, count;
    if (!after_slash || units_parse_integer(after_slash, 1, CATALOG_MAX_TESTS, &count, err) < 0 ||
        units_parse_integer(copy, 1, count, &shard, err) < 0)
        return error_set(err, 0, "--shard: '%s' is not I/N with I from 1 to N, as in 2/4", text);
    selection->shard = (unsigned)shard - 1;
    selection->shard_count = (unsigned)count;
    return 0;
}

static bool any_matches(const char *const *texts, const struct strings *globs)
{
    list_each(text, texts)
        if (string_matches_any(*text, strings_list(globs)))
            return true;
    return false;
}

/* The first of the sorted names that is not before `name`, or "". */
static const char *first_from(const struct strings *names, const char *name)
{
    size_t low = 0, high = names->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(names->items[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < names->count ? names->items[low] : "";
}

/* What could not be listed was named by a start of its cases' names, such as a module's, or by a
 * dot for all of them. It had a number too, if another source had the same fault. */
static bool was_in_fault(const struct test *test, const struct strings *names)
{
    const char *name = test->case_name;
    for (const char *end = name; *end; end++) {
        if (end != name && *end != '/' && !string_after(end, "::"))
            continue;
        auto_free char *fault = end == name ? xstrdup(".") : xstrndup(name, (size_t)(end - name));
        const char *rest = string_after(first_from(names, fault), fault);
        if (rest && (!*rest || string_after(rest, " (")))
            return true;
    }
    return false;
}

static bool is_among(const struct test *test, const struct strings *names)
{
    const char *const *own = TEST_NAMES(test);
    list_each(name, own)
        if (string_is(first_from(names, *name), *name))
            return true;
    if (test->kind == TEST_CASE && test->framework->prefix)
        return was_in_fault(test, names);
    auto_free char *prefix = xformat("%s/", test->name);
    return test->kind == TEST_UNLISTED &&
           (test->framework->prefix ? names->count > 0
                                    : string_after(first_from(names, prefix), prefix) != NULL);
}

/* A name is its own glob, even if it holds brackets. */
static bool is_named(const struct test *test, const struct strings *globs)
{
    return strings_contain(globs, test->name) || any_matches(TEST_NAMES(test), globs);
}

bool selection_matches(const struct selection *selection, const struct test *test)
{
    const char *const *labels = test->traits->labels;
    if (test->is_fault)
        return !is_named(test, &selection->excludes);
    bool may_get_labels = test->kind == TEST_UNLISTED && test->framework->lists_labels;
    if (is_named(test, &selection->excludes) || any_matches(labels, &selection->excluded_labels) ||
        (selection->labels.count && !may_get_labels && !any_matches(labels, &selection->labels)) ||
        (selection->only && !is_among(test, selection->only)))
        return false;
    return !selection->filters.count || test->kind == TEST_UNLISTED ||
           is_named(test, &selection->filters);
}

bool selection_in_shard(const struct selection *selection, const struct test *test)
{
    if (test->links && test->links->leader)
        test = test->links->leader;
    return !selection->shard_count || test->kind == TEST_UNLISTED ||
           test->position % selection->shard_count == selection->shard;
}

static void take(struct test *test, struct tests *unvisited)
{
    if (!test->selected && test->links)
        array_push(unvisited, test);
    test->selected = true;
}

size_t selection_apply(const struct selection *selection, struct catalog *catalog)
{
    size_t matched = 0;
    struct tests unvisited = { 0 };
    array_each(test, &catalog->tests) {
        if (!selection_matches(selection, *test))
            continue;
        matched += (*test)->kind != TEST_UNLISTED;
        if (selection_in_shard(selection, *test))
            take(*test, &unvisited);
    }
    while (unvisited.count) {
        const struct test_links *links = unvisited.items[--unvisited.count]->links;
        array_each(setup, &links->setups)
            take(*setup, &unvisited);
        array_each(cleanup, &links->cleanups)
            take(*cleanup, &unvisited);
    }
    free(unvisited.items);
    return matched;
}
