/* How Meson starts a test and judges it: its variables, and the protocols of its output. */
#pragma once

#include "controller/model/status.h"
#include "controller/model/test.h"
#include "controller/sources/frameworks/lines.h"
#include "proto/ending.h"

/* In `changed`, this stands for the value that the variable has already. */
#define MESON_GIVEN "\x01"

struct meson_variable {
    const char *name;
    const char *alone;   /* its value if it has none yet */
    const char *changed; /* and otherwise */
};

enum meson_protocol {
    MESON_EXIT_CODE, /* also "gtest", which only adds a report */
    MESON_TAP,
    MESON_RUST
};

struct meson_rules {
    const struct meson_variable *variables; /* up to one with no name */
    enum meson_protocol protocol;
    bool should_fail;
    int exit_code;    /* of a pass */
    unsigned version; /* Meson's: 100 times the major one, plus the minor one */
};

/* Adds NAME=VALUE. `given` may be NULL. */
void meson_add_variable(const struct meson_variable *variable, const char *given,
                        struct strings *out);

/* What a test's stdout has said so far. It starts zeroed. */
struct meson_output {
    size_t lines, subtests, skips;
    char failure[200], error[200]; /* the first of each, or "" */
    bool is_in_line, has_bailed_out;
    /* For TAP. */
    unsigned long version, planned, last_number, highest_number;
    bool has_plan, plan_is_late, is_after_subtest;
    size_t yaml_indent; /* 0 outside a YAML block */
};

void meson_read_line(const struct meson_rules *rules, struct meson_output *output,
                     const struct line *line);
/* For a process that exited or crashed. `reason` must be empty. */
enum status meson_judge(const struct meson_rules *rules, const struct meson_output *output,
                        struct ending ending, struct buffer *reason);
