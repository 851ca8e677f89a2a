/* A test as its source describes it. All of it lives in the catalog's arena, and every list of
 * strings ends with NULL or is NULL. */
#pragma once

#include "base/strings.h"

struct framework;
struct pattern;

/* How ctest starts a test and reads its ending. A list of expressions is empty, not NULL, if none
 * of them is valid. */
struct ctest_rules {
    const struct pattern *const *pass, *const *fail, *const *skip, *const *timeout_after;
    uint64_t timeout_after_ms;        /* from the match on; 0 is no limit */
    const char *const *modifications; /* of the environment */
    int skip_code;                    /* -1 if there is none */
    bool will_fail;
    const char *gtest_case; /* that its command names, if no other rule replaces the exit code */
};

struct tests {
    struct test **items;
    size_t count, capacity;
};

/* Which tests must come first, and which must not run at the same time. */
struct test_links {
    struct tests after;            /* it starts when these are over */
    struct tests setups, cleanups; /* of its fixtures; it starts only if the setups passed */
    const char *const *locks;
    bool serial;
    struct test *leader; /* the first of all that `after` joins it with; NULL if there are none */
};

/* What most tests leave as it is, so that they can share one copy. */
struct test_traits {
    const char *const *environment; /* NAME=VALUE sets, NAME unsets */
    const char *const *send;
    const char *python_folder; /* see plan_request */
    const char *const *required_files;
    const char *const *labels;
    const char *disabled; /* why it is skipped */
    const char *broken;   /* why it cannot start */
    bool has_timeout, has_gpus, exclusive;
    uint32_t gpus;
    uint32_t slots;                             /* of its host; 0 is one */
    uint64_t timeout_ms;                        /* 0 is no limit */
    bool timeout_is_default;                    /* its source's, which gives way to --timeout */
    const char *required, *unsupported, *xfail; /* expressions, or NULL */
    const struct ctest_rules *ctest;
    const char *quota; /* at most `quota_size` tests with this name run at once; may be NULL */
    uint32_t quota_size;
    const struct meson_rules *meson;
    uint64_t gpu_memory_bytes; /* these two are as in struct placement */
    uint32_t gpu_millionths;
};

/* The traits of a test that asks for nothing. */
extern const struct test_traits test_plain_traits;

enum test_kind {
    TEST_COMMAND,
    TEST_UNLISTED, /* stands for its cases, until a runner has listed them */
    TEST_CASE,
};

struct test {
    const char *name;
    const char *const *argv;
    const char *cwd;
    const struct test_traits *traits;
    struct test_links *links;                      /* NULL if it may run at any time */
    const char *file;                              /* where it is defined, or NULL */
    const struct framework *framework;             /* NULL unless its output is read for marks */
    const char *source_name;                       /* of a case, or of a binary that listed none */
    const char *case_name, *case_key, *case_group; /* as in struct listed_case */
    uint32_t group_size; /* of a group's first selected case: how many are selected; else 0 */
    uint32_t line;
    uint32_t position; /* the same in every run of the same sources */
    enum test_kind kind;
    bool selected, runs_alone, is_fault;
};

/* The key of the one case that the test stands for, or NULL. */
const char *test_asked_case(const struct test *test);

#define list_each(item, list) for (__typeof__((list)[0]) *item = (list); item && *item; item++)

/* A case answers to its own name, to its framework's for it and to its source's. */
#define TEST_NAMES(test)                                                                           \
    ((const char *const[]){ (test)->name, (test)->case_name, (test)->source_name, NULL })
