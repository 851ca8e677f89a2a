/* Each gives a `trend` event with its `text`, or NULL if it finds nothing. */
#pragma once

#include "controller/results/trends/course.h"

/* failing.c. A test that fails as expected is neither. */
json_t *trend_broken(const struct course *course);
json_t *trend_flaky(const struct course *course);
/* slower.c */
json_t *trend_slower(const struct course *course);

/* pace.c compares hosts that have the same model of device, over all courses. */
struct paces *paces_new(int64_t last_day) NEVER_NULL;
void paces_add(struct paces *paces, const struct course *course);
/* Adds an event for each slow host to `trends`, and each host's pace by day to `plots`. Frees
 * `paces`. */
void paces_finish(struct paces *paces, json_t *trends, json_t *plots);
