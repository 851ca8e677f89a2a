/* Why a test failed, as a pure function: from what is known of the failure and the runs so far, to
 * the next experiments or the answer. It knows suspects and places only by their numbers. */
#pragma once

#include "controller/debug/why/notebook.h"

enum {
    INQUIRY_PLACES_MAX = 8,
    INQUIRY_TWINS_MAX = 4,
    /* The passes that a failure is compared with: its last, and then one for each other place. */
    PASS_LAST = 0,
    PASS_AT_PLACE = 1,
    INQUIRY_PASSES = PASS_AT_PLACE + INQUIRY_PLACES_MAX
};

struct inquiry_facts {
    size_t neighbour_count;
    /* Each is a set of neighbours that ran at one time. The likeliest comes first. */
    const bool *const *groups;
    size_t group_count;
    size_t earlier_count; /* cases before it in its process */
    size_t place_count;   /* other devices or hosts that can run it */
    unsigned checkers;    /* a bit for each that fits it */
    unsigned twin_count;  /* its twins: the other devices of its kind on its host */
    bool was_warm, has_last_pass;
    bool suspects_device; /* history makes that likelier than a change */
    struct pass_comparison {
        bool is_made;
        size_t differences; /* that can be tried */
    } passes[INQUIRY_PASSES];
};

enum why_finding {
    WHY_UNKNOWN,
    WHY_NEIGHBOUR,
    WHY_ORDER,
    WHY_DEVICE,
    WHY_CHANGED,
    WHY_FLAKY,
    WHY_ALWAYS,
};

struct explanation {
    enum why_finding finding;
    /* For the four that have a cause: the runs that prove it. `control` is the experiment in which
     * the test does not fail, or with several culprits one of those. */
    struct counts with, without;
    struct experiment control;
    /* The culprits are `taken`. There are none if they could not be told from the other suspects.
     */
    struct experiment culprits;
};

struct want {
    struct experiment experiment;
    unsigned runs;            /* in all, with those that it has had */
    unsigned enough_failures; /* unless 0, no more runs are needed once it has so many */
};

/* `page` may be NULL. */
bool want_is_met(struct want want, const struct page *page);

struct inquiry_step {
    struct want wants[INQUIRY_PLACES_MAX + 1]; /* in any order, or at once */
    size_t want_count;
    int pass_to_compare; /* whose facts are needed first, or -1 */
    /* Final if nothing is wanted. Otherwise it is what can be said if no more runs are made. */
    struct explanation explanation;
};

/* The step points into the facts and the arena. */
struct inquiry_step inquiry_next(const struct inquiry_facts *facts, const struct notebook *notebook,
                                 struct arena *arena);
const char *why_finding_name(enum why_finding finding) NEVER_NULL;
