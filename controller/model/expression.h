/* lit's boolean expressions over feature names, and comparisons such as `driver < 1.6.33276`. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

struct facts {
    const char *const *features; /* ends with NULL */
    const char *driver;          /* NULL or "" if unknown, and then no comparison holds */
    const char *model, *host,
        *device; /* for the names model=..., host=... and device=...; or NULL */
};

/* `facts` may be NULL, to check only the syntax. Gives 1, 0 or -1. */
int expression_evaluate(const char *text, const struct facts *facts, struct error *err);
/* A checked expression with each of these names made true. */
char *expression_assume(const char *text, const struct strings *names) NEVER_NULL;
/* The size of `text` up to its first '#' that is no part of a name. */
size_t expression_size(const char *text);
/* Spells any name, in quotes if it needs them. */
char *expression_quote(const char *name) NEVER_NULL;
