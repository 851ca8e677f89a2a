/* What the fuzz targets share. README.md says what each one covers. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"

#include <stdlib.h>

/* The working folder and HOME. Where an input holds this name, the X's are filled in. */
#define SCRATCH_TEMPLATE "/tmp/rrun-fuzz-XXXXXX"
extern char scratch[];

struct input {
    const char *text; /* a NUL follows the last byte */
    size_t size;
};

/* Saves the input in the working folder, and gives `name` back. */
const char *input_save(struct input input, const char *name);
/* Cuts the first line off. */
char *input_take_line(struct input *input) NEVER_NULL;
/* Makes an empty folder in the working folder, in place of any earlier one, and opens it. */
int scratch_make_empty(const char *path);
/* For what must hold whatever the input. */
#define require(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (say("%s:%d: %s does not hold", __FILE__, __LINE__, #condition), abort()))

/* Defines the target NAME. The linker gathers them into one table. */
struct target {
    const char *name;
    void (*run)(struct input input);
};
#define FUZZ_TARGET(name)                                                                          \
    static void fuzz_##name(struct input input);                                                   \
    static const struct target *const target_##name                                                \
        __attribute__((used, retain, section("fuzz_targets"))) =                                   \
            &(const struct target){ #name, fuzz_##name };                                          \
    static void fuzz_##name(struct input input)

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
