/* The differences between a passing and a failing job that can be tried apart, and the job that a
 * choice of them makes. */
#pragma once

#include "base/path_set.h"
#include "controller/debug/diff/compare.h"

enum {
    SIDE_PASSING,
    SIDE_FAILING
};

enum factor_kind {
    FACTOR_VARIABLE,
    FACTOR_ARGUMENTS,
    FACTOR_LIMIT,
    FACTOR_UMASK,
    FACTOR_ISOLATION,
    FACTOR_KERNEL_CACHE,
    FACTOR_ADDED_FILES, /* the failing job's that the passing one lacks, beside that one's own */
    FACTOR_FILE,        /* one that both jobs have, with different content */
    FACTOR_FILES,       /* the program's path, the working folder, and which files there are */
    FACTOR_IMAGE,
    FACTOR_DRIVER,
    FACTOR_RUNNER
};

struct factor {
    enum factor_kind kind;
    struct difference difference;
};

struct factors {
    const struct recorded *sides[2];
    ARRAY(struct factor) list;     /* in the order in which they are preferred as causes */
    struct path_set added;         /* the paths of FACTOR_ADDED_FILES */
    const struct recorded *runner; /* if set, every mixture runs where that job did */
    struct arena arena;
};

/* `differences` are those of the passing job, as side 0, from the failing one. It borrows them. */
void factors_find(struct factors *factors, const struct differences *differences);
void factors_clear(struct factors *factors);
/* A doubtful factor is tried like any other. But it is known to be a difference only once it has
 * proved to be a cause. The added files must be the only one, as another cause may merely have led
 * the job to files that were always there. `causes` has a place for each factor, or is NULL. */
bool factor_is_certain(const struct factors *factors, size_t index, const bool *causes);
size_t factors_count_certain(const struct factors *factors, const bool *causes);

struct mixture {
    Rrun__Start start;
    Rrun__Tree tree;
    const struct recorded *runner;
};

/* The passing job, with the failing one's side of each factor that is `taken`. */
struct mixture factors_mix(const struct factors *factors, const bool *taken, struct arena *arena);
