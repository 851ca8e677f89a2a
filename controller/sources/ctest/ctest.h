/* The parts of reading what `ctest --show-only=json-v1` prints. */
#pragma once

#include "controller/sources/catalog.h"

#include <jansson.h>

/* Adds the tests of a listing. `verbose` is what `ctest -N -V` prints, which alone names the
 * programs that are not built, and the tests of other configurations. */
int ctest_read_listing(struct catalog *catalog, json_t *listing, const char *verbose,
                       const char *folder, struct error *err);

/* The path of the tree's CTestCustom file, which need not exist. */
char *ctest_custom_file(const char *folder);
/* The absolute path of the tree's resource file, or NULL if it names none. */
char *ctest_resource_file(const char *folder);
/* Gives the tree's default timeout in seconds, or 0, and warns of its hooks. */
double ctest_read_settings(struct catalog *catalog, const char *folder);

/* How many slots make a GPU: --gpu-slots, else the fewest that one has in the tree's resource file,
 * else 100. Warns of a file that it cannot use. */
uint64_t ctest_read_gpu_slots(struct catalog *catalog, const char *folder);

/* In each of these, `properties` maps the names of one test's properties to their values. */

/* The strings of a property that is a list. */
void ctest_property_list(json_t *properties, const char *name, struct strings *out);
/* Gives how many devices RESOURCE_GROUPS asks for, and adds the variables that tell the test which
 * are its own. 0 if it names anything but GPUs. `gpus` is NULL, or how many the test
 * gets anyway. `ret_slots` is the most slots that it takes of any one. */
uint32_t ctest_share_out_gpus(json_t *groups, const int64_t *gpus, struct strings *variables,
                              uint64_t *ret_slots);
/* Links the tests by their order, fixtures and locks. `all_properties` has an item for each. */
void ctest_link(struct catalog *catalog, struct test **tests, json_t *listed,
                json_t *all_properties);
