/* From ctest's listing to tests. */
#include "controller/sources/ctest/ctest.h"

#include "controller/sources/ctest/variables.h"
#include "controller/sources/frameworks/gtest.h"
#include "controller/sources/pattern.h"
#include "controller/sources/readers.h"

/* DEF_SOURCE_LINE only tells editors where a test is. */
static const char *const honoured[] = { "DEF_SOURCE_LINE",
                                        "DEPENDS",
                                        "DISABLED",
                                        "ENVIRONMENT",
                                        "ENVIRONMENT_MODIFICATION",
                                        "FAIL_REGULAR_EXPRESSION",
                                        "FIXTURES_CLEANUP",
                                        "FIXTURES_REQUIRED",
                                        "FIXTURES_SETUP",
                                        "LABELS",
                                        "PASS_REGULAR_EXPRESSION",
                                        "PROCESSORS",
                                        "REQUIRED_FILES",
                                        "RESOURCE_GROUPS",
                                        "RESOURCE_LOCK",
                                        "RUN_SERIAL",
                                        "SKIP_REGULAR_EXPRESSION",
                                        "SKIP_RETURN_CODE",
                                        "TIMEOUT",
                                        "TIMEOUT_AFTER_MATCH",
                                        "WILL_FAIL",
                                        "WORKING_DIRECTORY",
                                        NULL };

struct ctest_reading {
    struct catalog *catalog;
    json_t *listing;
    const char *folder;
    const char *verbose;      /* from the next program that is not built */
    json_t *all_properties;   /* of each test that was added */
    json_t *unhonoured;       /* property: the names of the tests that have it */
    json_t *patterns;         /* text: its place among the catalog's patterns, or null */
    double default_timeout_s; /* 0 if the tree has none */
    uint64_t gpu_slots;       /* of a device; 0 until a test asks for some */
};

static void note_unhonoured(struct ctest_reading *reading, const char *property, const char *test)
{
    if (!json_object_get(reading->unhonoured, property))
        json_object_set_new(reading->unhonoured, property, json_array());
    json_array_append_new(json_object_get(reading->unhonoured, property), json_string(test));
}

static json_t *index_properties(struct ctest_reading *reading, json_t *listed, const char *test)
{
    json_t *properties = json_object(), *property, *list = json_object_get(listed, "properties");
    size_t i;
    json_array_foreach(list, i, property) {
        const char *name = json_string_value(json_object_get(property, "name"));
        if (!name)
            continue;
        json_object_set(properties, name, json_object_get(property, "value"));
        if (!string_among(name, honoured))
            note_unhonoured(reading, name, test);
    }
    json_array_append_new(reading->all_properties, properties);
    return properties;
}

/* Each is compiled once: gtest_discover_tests gives every case the same one. */
static const struct pattern *keep_pattern(struct ctest_reading *reading, const char *text,
                                          const char *test)
{
    struct catalog *catalog = reading->catalog;
    json_t *place = json_object_get(reading->patterns, text);
    if (!place) {
        struct error err;
        struct pattern *pattern = pattern_new(text, &err);
        place = pattern ? json_integer((json_int_t)catalog->patterns.count) : json_null();
        json_object_set_new(reading->patterns, text, place);
        if (pattern)
            array_push(&catalog->patterns, pattern);
        else
            strings_format(&catalog->warnings, "%s: %s\nas in ctest, it never matches", test,
                           err.text);
    }
    return json_is_null(place) ? NULL : catalog->patterns.items[json_integer_value(place)];
}

static const struct pattern *const *keep_patterns(struct ctest_reading *reading, json_t *properties,
                                                  const char *name, const char *test)
{
    auto_strings struct strings texts = { 0 };
    ctest_property_list(properties, name, &texts);
    if (!texts.count)
        return NULL;
    const struct pattern **patterns =
        arena_new(&reading->catalog->arena, const struct pattern *, texts.count + 1);
    size_t count = 0;
    array_each(text, &texts) {
        patterns[count] = keep_pattern(reading, *text, test);
        count += patterns[count] != NULL;
    }
    return patterns;
}

static const char *const *keep_list(struct ctest_reading *reading, json_t *properties,
                                    const char *name)
{
    auto_strings struct strings items = { 0 };
    ctest_property_list(properties, name, &items);
    return catalog_keep_list(reading->catalog, &items);
}

static const struct ctest_rules *read_rules(struct ctest_reading *reading, json_t *properties,
                                            const struct test *listed)
{
    const char *test = listed->name;
    json_t *skip_code = json_object_get(properties, "SKIP_RETURN_CODE");
    json_t *after_match = json_object_get(properties, "TIMEOUT_AFTER_MATCH");
    struct ctest_rules *rules = arena_new(&reading->catalog->arena, struct ctest_rules, 1);
    rules->pass = keep_patterns(reading, properties, "PASS_REGULAR_EXPRESSION", test);
    rules->fail = keep_patterns(reading, properties, "FAIL_REGULAR_EXPRESSION", test);
    rules->skip = keep_patterns(reading, properties, "SKIP_REGULAR_EXPRESSION", test);
    rules->timeout_after = keep_patterns(reading, after_match, "regex", test);
    rules->timeout_after_ms =
        source_timeout_ms(json_number_value(json_object_get(after_match, "timeout")));
    rules->modifications = keep_list(reading, properties, "ENVIRONMENT_MODIFICATION");
    rules->skip_code = json_is_integer(skip_code) ? (int)json_integer_value(skip_code) : -1;
    rules->will_fail = json_is_true(json_object_get(properties, "WILL_FAIL"));
    /* CMake's GoogleTest module gives every case an expression for GoogleTest's own skips. */
    bool has_own_rule = rules->pass || rules->fail || rules->will_fail;
    list_each(pattern, rules->skip)
        has_own_rule |= !strstr(pattern_text(*pattern), "  SKIPPED ");
    rules->gtest_case = has_own_rule ? NULL : gtest_filtered_case(listed->argv);
    return rules;
}

static void read_environment(struct ctest_reading *reading, json_t *properties, const char *test,
                             struct test_traits *traits)
{
    struct catalog *catalog = reading->catalog;
    auto_strings struct strings variables = { 0 }, own = { 0 }, modified = { 0 };
    strings_add(&variables, "CTEST_INTERACTIVE_DEBUG_MODE=1");
    if (catalog->build_config)
        strings_format(&variables, "CMAKE_CONFIG_TYPE=%s", catalog->build_config);
    ctest_property_list(properties, "ENVIRONMENT", &own);
    array_each(variable, &own)
        if (**variable && **variable != '=')
            strings_add(&variables, *variable);

    json_t *groups = json_object_get(properties, "RESOURCE_GROUPS");
    uint64_t slots;
    traits->gpus = ctest_share_out_gpus(groups, catalog->gpus, &variables, &slots);
    if (slots) {
        if (!reading->gpu_slots)
            reading->gpu_slots = ctest_read_gpu_slots(catalog, reading->folder);
        traits->gpu_millionths =
            (uint32_t)(SMALLER(slots, reading->gpu_slots) * 1000000 / reading->gpu_slots);
    }
    /* One is the default, which also runs on a host that has none. */
    traits->has_gpus = traits->gpus > 1;
    if (groups && !traits->gpus)
        note_unhonoured(reading, "RESOURCE_GROUPS", test);

    traits->environment = catalog_keep_list(catalog, &variables);
    struct error err;
    if (ctest_modify_environment(traits, NULL, &modified, &err) < 0)
        traits->broken = arena_strdup(&catalog->arena, err.text);
}

static struct test_traits *read_traits(struct ctest_reading *reading, json_t *properties,
                                       const struct test *test)
{
    struct test_traits *traits = arena_new(&reading->catalog->arena, struct test_traits, 1);
    traits->ctest = read_rules(reading, properties, test);
    read_environment(reading, properties, test->name, traits);
    traits->labels = keep_list(reading, properties, "LABELS");
    traits->required_files = keep_list(reading, properties, "REQUIRED_FILES");

    json_t *timeout = json_object_get(properties, "TIMEOUT");
    bool has_own = json_is_number(timeout) && json_number_value(timeout) >= 0;
    traits->timeout_is_default = !has_own && reading->default_timeout_s > 0;
    traits->has_timeout = has_own || traits->timeout_is_default;
    traits->timeout_ms =
        source_timeout_ms(has_own ? json_number_value(timeout) : reading->default_timeout_s);
    traits->exclusive = json_is_true(json_object_get(properties, "RUN_SERIAL"));
    json_int_t processors = json_integer_value(json_object_get(properties, "PROCESSORS"));
    traits->slots = processors > 1 ? (uint32_t)SMALLER(processors, UINT16_MAX) : 0;
    if (json_is_true(json_object_get(properties, "DISABLED")))
        traits->disabled = "it is DISABLED";
    return traits;
}

/* For each such test in turn, ctest prints "Could not find executable PATH", and later
 * `N: Test command:  "ARGUMENT" "ARGUMENT"`, in which nothing is escaped. */
static void read_unbuilt_command(struct ctest_reading *reading, struct strings *command)
{
    static const char missing[] = "\nCould not find executable ", label[] = ": Test command: ";
    const char *program = strstr(reading->verbose, missing);
    const char *words = program ? strstr(program, label) : NULL;
    if (!words)
        return;
    program += strlen(missing);
    words += strlen(label);
    reading->verbose = words;
    strings_format(command, "%.*s", (int)strcspn(program, "\n"), program);
    while (string_after(words, " \"")) {
        const char *end = words += 2;
        while (*end && !string_after(end, "\" \"") && !string_after(end, "\"\n"))
            end++;
        strings_format(command, "%.*s", (int)(end - words), words);
        words = end + (*end != 0);
    }
}

static void read_origin(const struct ctest_reading *reading, json_t *listed, struct test *test)
{
    json_t *graph = json_object_get(reading->listing, "backtraceGraph");
    json_t *place = json_object_get(listed, "backtrace");
    json_t *node =
        json_array_get(json_object_get(graph, "nodes"), (size_t)json_integer_value(place));
    size_t file_place = (size_t)json_integer_value(json_object_get(node, "file"));
    const char *file =
        json_string_value(json_array_get(json_object_get(graph, "files"), file_place));
    if (place && node && file) {
        test->file = arena_strdup(&reading->catalog->arena, file);
        test->line = (uint32_t)json_integer_value(json_object_get(node, "line"));
    }
}

static int add_test(struct ctest_reading *reading, json_t *listed, struct error *err)
{
    struct catalog *catalog = reading->catalog;
    struct test test = { .name = json_string_value(json_object_get(listed, "name")) };
    if (!test.name)
        return error_set(err, 0, "ctest lists a test that has no name");
    json_t *properties = index_properties(reading, listed, test.name);
    const char *cwd = json_string_value(json_object_get(properties, "WORKING_DIRECTORY"));
    test.cwd = source_keep_folder(catalog, reading->folder, cwd ? cwd : ".");

    auto_strings struct strings command = { 0 };
    ctest_property_list(listed, "command", &command);
    if (!command.count)
        read_unbuilt_command(reading, &command);
    test.argv = catalog_keep_list(catalog, &command);
    struct test_traits *traits = read_traits(reading, properties, &test);
    if (!command.count)
        traits->broken = "ctest finds no program for it; build it first";

    test.traits = traits;
    read_origin(reading, listed, &test);
    return catalog_add(catalog, test, err);
}

/* The JSON leaves these out without a word, where a run of ctest fails them. */
static int add_unavailable_tests(struct catalog *catalog, const char *verbose, struct error *err)
{
    static const struct test_traits traits = {
        .broken = "it is not in this configuration; choose one with --build-config",
    };
    for (const char *at = verbose; (at = strstr(at, ": Test command: NOT_AVAILABLE\n"));) {
        if (!(at = strstr(at, "\n  Test ")) || !(at = strstr(at, ": ")))
            break;
        auto_free char *name = xstrndup(at + 2, strcspn(at + 2, "\n"));
        if (catalog_add(catalog, (struct test){ .name = name, .traits = &traits }, err) < 0)
            return -1;
    }
    return 0;
}

int ctest_read_listing(struct catalog *catalog, json_t *listing, const char *verbose,
                       const char *folder, struct error *err)
{
    json_t *tests = json_object_get(listing, "tests"), *item;
    if (!json_is_array(tests))
        return error_set(err, 0, "ctest's listing has no \"tests\"");
    json_auto_t *all_properties = json_array(), *unhonoured = json_object(),
                *patterns = json_object();
    struct ctest_reading reading = { catalog,        listing,    folder,  verbose,
                                     all_properties, unhonoured, patterns };
    reading.default_timeout_s = ctest_read_settings(catalog, folder);
    size_t first = catalog->tests.count, i;
    json_array_foreach(tests, i, item)
        if (add_test(&reading, item, err) < 0)
            return -1;
    if (json_array_size(tests))
        ctest_link(catalog, catalog->tests.items + first, tests, all_properties);

    const char *property;
    json_object_foreach(unhonoured, property, item)
        strings_format(&catalog->warnings,
                       "the ctest property %s is not honoured; tests that have it: %zu, such as %s",
                       property, json_array_size(item), json_string_value(json_array_get(item, 0)));
    return add_unavailable_tests(catalog, verbose, err);
}
