/* ctest's DEPENDS, fixtures, RESOURCE_LOCK and RUN_SERIAL. In a listing, DEPENDS already holds the
 * order that fixtures call for. */
#include "controller/sources/ctest/ctest.h"
#include "controller/sources/readers.h"

struct linking {
    struct catalog *catalog;
    struct test **tests;
    json_t *named, *setups, *cleanups; /* each maps a name to the places of its tests */
};

static void index_under(json_t *index, const char *name, size_t place)
{
    if (!json_object_get(index, name))
        json_object_set_new(index, name, json_array());
    json_array_append_new(json_object_get(index, name), json_integer((json_int_t)place));
}

static void index_fixtures(json_t *index, json_t *properties, const char *property, size_t place)
{
    auto_strings struct strings fixtures = { 0 };
    ctest_property_list(properties, property, &fixtures);
    array_each(fixture, &fixtures)
        index_under(index, *fixture, place);
}

/* The tests that `index` has under the names in a property. */
static void look_up(const struct linking *linking, json_t *index, json_t *properties,
                    const char *property, struct tests *out)
{
    auto_strings struct strings names = { 0 };
    ctest_property_list(properties, property, &names);
    array_each(name, &names) {
        size_t i;
        json_t *place, *places = json_object_get(index, *name);
        json_array_foreach(places, i, place)
            array_push(out, linking->tests[json_integer_value(place)]);
    }
}

static struct test *find_leader(struct linking *linking, struct test *test)
{
    struct test_links *links = source_links_of(linking->catalog, test);
    if (!links->leader)
        links->leader = test;
    while (links->leader->links->leader != links->leader)
        links->leader = links->leader->links->leader;
    return links->leader;
}

static void join(struct linking *linking, struct test *a, struct test *b)
{
    a = find_leader(linking, a);
    b = find_leader(linking, b);
    a->links->leader = b->links->leader = a->position < b->position ? a : b;
}

static void link_test(struct linking *linking, struct test *test, json_t *properties)
{
    auto_strings struct strings locks = { 0 };
    ctest_property_list(properties, "RESOURCE_LOCK", &locks);
    bool serial = json_is_true(json_object_get(properties, "RUN_SERIAL"));
    if (!serial && !locks.count && !json_object_get(properties, "DEPENDS") &&
        !json_object_get(properties, "FIXTURES_REQUIRED"))
        return;
    struct test_links *links = source_links_of(linking->catalog, test);
    links->serial = serial;
    links->locks = catalog_keep_list(linking->catalog, &locks);
    look_up(linking, linking->named, properties, "DEPENDS", &links->after);
    if (!test->traits->disabled) {
        look_up(linking, linking->setups, properties, "FIXTURES_REQUIRED", &links->setups);
        look_up(linking, linking->cleanups, properties, "FIXTURES_REQUIRED", &links->cleanups);
    }
    array_each(earlier, &links->after)
        join(linking, test, *earlier);
}

void ctest_link(struct catalog *catalog, struct test **tests, json_t *listed,
                json_t *all_properties)
{
    json_auto_t *named = json_object(), *setups = json_object(), *cleanups = json_object();
    struct linking linking = { catalog, tests, named, setups, cleanups };
    size_t i;
    json_t *properties;
    json_array_foreach(all_properties, i, properties) {
        index_under(named, json_string_value(json_object_get(json_array_get(listed, i), "name")),
                    i);
        index_fixtures(setups, properties, "FIXTURES_SETUP", i);
        index_fixtures(cleanups, properties, "FIXTURES_CLEANUP", i);
    }
    json_array_foreach(all_properties, i, properties)
        link_test(&linking, tests[i], properties);
    json_array_foreach(all_properties, i, properties)
        if (tests[i]->links && tests[i]->links->leader)
            find_leader(&linking, tests[i]);
}
