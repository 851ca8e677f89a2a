/* lit's boolean expressions over feature names, and comparisons such as `driver < 1.6.33276`. */
#pragma once

#include "base/error.h"

struct facts {
    const char *const *features; /* ends with NULL */
    const char *driver;          /* NULL or "" if unknown, and then no comparison holds */
};

/* `facts` may be NULL, to check only the syntax. Gives 1, 0 or -1. */
int expression_evaluate(const char *text, const struct facts *facts, struct error *err);
