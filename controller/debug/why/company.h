/* The tests that ran beside a failure, made ready from their records to do so again. */
#pragma once

#include "controller/debug/why/sources.h"
#include "controller/debug/why/stage.h"

enum {
    NEIGHBOURS_TRIED_MAX = 16
};

struct company {
    ARRAY(struct extra) list;   /* the likeliest first */
    ARRAY(const bool *) groups; /* as in inquiry_facts */
    size_t left_out;            /* beyond the most that are tried */
    struct strings troubles;    /* of those that cannot be run again */
    ARRAY(struct neighbour_job *) jobs;
    struct arena arena;
};

/* When the failure's test ran, since the start of its job. */
struct span {
    int64_t from_ms, to_ms;
};

/* `room` is how many can run beside the test at once. */
void company_find(struct company *company, const struct why_sources *sources,
                  const struct recorded *failure, struct span span, size_t room);
void company_clear(struct company *company);
