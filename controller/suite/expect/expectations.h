/* Expectations files: rules that say which tests fail, are skipped, are flaky or must not meet, and
 * where. */
#pragma once

#include "base/error.h"
#include "controller/model/test.h"

enum rule_verb {
    RULE_XFAIL,
    RULE_SKIP,
    RULE_FLAKY,
    RULE_APART
};

/* A line with several globs makes a rule for each. */
struct rule {
    enum rule_verb verb;
    const char *glob;
    const char *condition; /* NULL if it holds everywhere */
    const char *why;       /* FILE:LINE, and the comment if there is one */
    size_t number;         /* among all rules */
    uint64_t apart_id;     /* these two as in the message Apart */
    uint32_t apart_glob;
    bool has_matched;
};

struct rules {
    struct rule **items;
    size_t count, capacity;
};

/* Rules by a text that every name they match starts with, or ends with. */
struct rule_index {
    struct rule_group *groups;
    ARRAY(size_t) sizes; /* the different ones of those texts */
};

/* There may be a rule for each of thousands of tests, so they are not tried in turn. */
struct expectations {
    struct rules all;
    bool has_apart;
    struct rule_group *by_name;
    struct rule_index by_start, by_end;
    struct arena arena;
};

int expectations_read(struct expectations *expectations, const char *path, struct error *err);
/* Adds the rules that name the test, in their order and whatever their conditions. */
void expectations_find(const struct expectations *expectations, const struct test *test,
                       struct rules *out);
/* Notes that those rules match a test. */
void expectations_mark(struct expectations *expectations, const struct test *test);
void expectations_clear(struct expectations *expectations);

void rules_clear(struct rules *rules);
#define auto_rules __attribute__((cleanup(rules_clear)))
