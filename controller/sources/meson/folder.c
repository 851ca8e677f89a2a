/* Asks Meson for the tests of a build folder. */
#include "base/process.h"
#include "controller/sources/json_bytes.h"
#include "controller/sources/meson/rules.h"
#include "controller/sources/readers.h"

#include <stdlib.h>

extern const char embedded_meson_listing_py[];

static const char *text_at(json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static const char *keep_item(struct catalog *catalog, json_t *list, size_t index)
{
    const char *text = json_string_value(json_array_get(list, index));
    return arena_strdup(&catalog->arena, text ? text : "");
}

static const char *const *keep_items(struct catalog *catalog, json_t *list)
{
    const char **kept = arena_new(&catalog->arena, const char *, json_array_size(list) + 1);
    for (size_t i = 0; i < json_array_size(list); i++)
        kept[i] = keep_item(catalog, list, i);
    return *kept ? kept : NULL;
}

/* A suite is "PROJECT" or "PROJECT:NAME", and answers to each part too. */
static const char *const *keep_labels(struct catalog *catalog, json_t *suites)
{
    auto_strings struct strings labels = { 0 };
    list_each(suite, keep_items(catalog, suites)) {
        auto_free char *project = xstrndup(*suite, strcspn(*suite, ":"));
        strings_add_new(&labels, *suite);
        strings_add_new(&labels, project);
        if ((*suite)[strlen(project)])
            strings_add_new(&labels, *suite + strlen(project) + 1);
    }
    return catalog_keep_list(catalog, &labels);
}

static int read_rules(struct catalog *catalog, json_t *listed, struct meson_rules *ret)
{
    json_t *variables = json_object_get(listed, "variables"), *variable;
    json_t *version = json_object_get(listed, "version");
    struct meson_variable *kept =
        arena_new(&catalog->arena, struct meson_variable, json_array_size(variables) + 1);
    size_t i;
    json_array_foreach(variables, i, variable)
        kept[i] = (struct meson_variable){ keep_item(catalog, variable, 0),
                                           keep_item(catalog, variable, 1),
                                           keep_item(catalog, variable, 2) };
    const char *protocol = text_at(listed, "protocol");
    *ret = (struct meson_rules){
        .variables = kept,
        .protocol = string_is(protocol, "tap")    ? MESON_TAP
                    : string_is(protocol, "rust") ? MESON_RUST
                                                  : MESON_EXIT_CODE,
        .should_fail = json_is_true(json_object_get(listed, "should_fail")),
        .exit_code = (int)json_integer_value(json_object_get(listed, "exit_code")),
        .version = (unsigned)(json_integer_value(json_array_get(version, 0)) * 100 +
                              json_integer_value(json_array_get(version, 1))),
    };
    return ret->protocol || string_is(protocol, "exitcode") || string_is(protocol, "gtest") ? 0
                                                                                            : -1;
}

static const struct test_traits *read_traits(struct catalog *catalog, json_t *listed)
{
    struct meson_rules *rules = arena_new(&catalog->arena, struct meson_rules, 1);
    struct test_traits *traits = arena_new(&catalog->arena, struct test_traits, 1);
    *traits = (struct test_traits){
        .labels = keep_labels(catalog, json_object_get(listed, "suites")),
        .has_timeout = true,
        .timeout_ms = source_timeout_ms(json_number_value(json_object_get(listed, "timeout"))),
        .timeout_is_default = json_is_true(json_object_get(listed, "has_default_timeout")),
        .exclusive = !json_is_true(json_object_get(listed, "is_parallel")),
        .meson = rules,
    };
    if (read_rules(catalog, listed, rules) < 0)
        traits->broken = arena_format(&catalog->arena, "rrun does not know Meson's protocol '%s'",
                                      text_at(listed, "protocol"));
    if (!json_array_size(json_object_get(listed, "command")))
        traits->disabled = "it is built for another machine, and the cross file has no exe_wrapper";
    return traits;
}

/* Tests that share a name get the longer one that Meson prints, with their project and suites. */
static int add_tests(struct catalog *catalog, json_t *tests, const char *folder, struct error *err)
{
    json_auto_t *is_shared = json_object();
    json_t *listed;
    size_t i;
    json_array_foreach(tests, i, listed) {
        const char *name = text_at(listed, "name");
        json_object_set_new_nocheck(is_shared, name,
                                    json_boolean(json_object_get(is_shared, name)));
    }
    json_array_foreach(tests, i, listed) {
        bool needs_more = json_is_true(json_object_get(is_shared, text_at(listed, "name")));
        struct test test = { .name = text_at(listed, needs_more ? "full_name" : "name"),
                             .argv = keep_items(catalog, json_object_get(listed, "command")),
                             .cwd = source_keep_folder(catalog, folder, text_at(listed, "folder")),
                             .traits = read_traits(catalog, listed) };
        if (catalog_add(catalog, test, err) < 0)
            return -1;
    }
    return 0;
}

static void put_after(struct catalog *catalog, struct test *test, struct test *earlier,
                      struct test **leader)
{
    if (!*leader)
        *leader = earlier;
    array_push(&source_links_of(catalog, test)->after, earlier);
    test->links->leader = source_links_of(catalog, earlier)->leader = *leader;
}

/* Meson lists by falling priority, and runs a serial test when all before it are over. Projects
 * rely on that for the order of serial tests, and between a serial test and other priorities. */
static void link_tests(struct catalog *catalog, struct test **tests, json_t *listed)
{
    struct test *leader = NULL, *serial = NULL, *higher_serial = NULL;
    size_t level = 0;   /* where the tests of this priority begin */
    size_t awaited = 0; /* the first test that no serial one waits for yet */
    for (size_t i = 0; i < json_array_size(listed); i++) {
        if (!json_equal(json_object_get(json_array_get(listed, i), "priority"),
                        json_object_get(json_array_get(listed, level), "priority"))) {
            level = i;
            higher_serial = serial;
        }
        if (!tests[i]->traits->exclusive) {
            if (higher_serial)
                put_after(catalog, tests[i], higher_serial, &leader);
            continue;
        }
        source_links_of(catalog, tests[i])->serial = true;
        for (; awaited < level; awaited++)
            if (!tests[awaited]->traits->exclusive)
                put_after(catalog, tests[i], tests[awaited], &leader);
        if (serial)
            put_after(catalog, tests[i], serial, &leader);
        serial = tests[i];
    }
}

int meson_read(struct catalog *catalog, const char *folder, struct error *err)
{
    auto_free char *real = realpath(folder, NULL);
    if (!real)
        return error_set(err, errno, "cannot read tests from %s", folder);
    auto_buffer struct buffer out = { 0 };
    /* Meson runs the text of -c in a function, where a script's own functions miss its globals. */
    const char *argv[] = { "meson", "runpython",
                           "-c",    "import sys; exec(sys.argv[2], {})",
                           real,    embedded_meson_listing_py,
                           NULL };
    if (process_capture(argv, SOURCE_LISTING_TIMEOUT_MS, &out, err) < 0)
        return error_context(err, "cannot list the tests of the Meson folder %s", folder);
    const char *text = buffer_text(&out), *start = strstr(text, "\n{\"");
    json_auto_t *listing = json_load_any_bytes(start ? start : text, 0, NULL);
    json_t *tests = json_object_get(listing, "tests");
    if (!json_is_array(tests))
        return error_set(err, 0,
                         "Meson cannot list the tests of %s: %s\n"
                         "the meson in PATH must be the one that set the folder up",
                         folder, listing ? text_at(listing, "error") : "it printed no listing");
    size_t first = catalog->tests.count;
    if (add_tests(catalog, tests, real, err) < 0)
        return -1;
    if (json_array_size(tests))
        link_tests(catalog, catalog->tests.items + first, tests);
    return 0;
}
