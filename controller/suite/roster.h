/* The tests that a run has: what its sources define and its options select, with the rules that
 * name them. A framework's cases join once a runner has listed them. */
#pragma once

#include "controller/results/results.h"
#include "controller/sources/frameworks/framework.h"
#include "controller/suite/expect/expectations.h"
#include "controller/suite/selection.h"

struct cell;

/* The cases that one source has in one cell. */
struct arrival {
    const struct test *source;
    const struct cell *cell;
    struct tests cases;
    bool is_listed;
};

struct roster {
    struct catalog catalog; /* the caller sets what it asks for before roster_read() */
    struct expectations expectations;
    struct selection selection;
    struct strings last_failures;
    size_t matched;                /* tests that the selection names, in any shard */
    ARRAY(struct arrival) awaited; /* in the order of the sources */
};

/* Every error here is the user's misuse. */
int roster_read(struct roster *roster, const struct strings *sources,
                const struct strings *rule_files, struct error *err);
/* Borrows the selection's lists. `shard` may be NULL. With `history`, takes only the tests that
 * failed or were left in the last run. */
int roster_select(struct roster *roster, const struct selection *selection, const char *shard,
                  struct results *history, struct error *err);
/* Whether the binary is wanted as one test, which it is not if cases were asked for by name. */
bool roster_takes_whole(const struct roster *roster, const struct test *binary);
/* These make tests of a binary's listed cases, or one of a binary that lists none, and add those
 * that are selected to `out`. */
void roster_add_cases(struct roster *roster, const struct case_list *list, struct tests *out);
void roster_add_whole(struct roster *roster, const struct test *binary, struct tests *out);

/* The cases of a source with a prefix have only their own names, which another source may have too.
 * The later one's get a number, and that must not depend on which listing ends first. So such a
 * source is awaited, and its cases are held until those before it are listed, or have failed to. */
void roster_await(struct roster *roster, const struct test *source, const struct cell *cell);
void roster_hold_cases(struct roster *roster, const struct case_list *list,
                       const struct cell *cell);
void roster_stop_awaiting(struct roster *roster, const struct test *source,
                          const struct cell *cell);
/* Gives the selected cases of a source that need be held no longer, or false if there is none. */
bool roster_release(struct roster *roster, struct arrival *ret);

void roster_report_unused_rules(const struct roster *roster, struct results *results);
void roster_clear(struct roster *roster);
