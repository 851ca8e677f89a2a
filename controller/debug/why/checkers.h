/* The vendors' checkers: which of them fit a failure, how a job runs under one, and what it found.
 */
#pragma once

#include "controller/debug/why/part.h"

enum checker {
    CHECKER_CUDA,
    CHECKER_VULKAN,
    CHECKER_LEVEL_ZERO,
    CHECKER_COUNT
};

/* A bit for each checker whose library is at that path. */
unsigned checkers_for_library(const char *path);
const char *checker_name(enum checker checker) NEVER_NULL;
/* What to do if it finds a kernel but no line. */
const char *checker_line_remedy(enum checker checker) NEVER_NULL;
/* `may_take_longer` stretches the part's timeouts, as checked kernels are slow. */
void checker_wrap(enum checker checker, struct part *part, bool may_take_longer,
                  struct arena *arena);

/* One error, in the checker's words. Each is NULL if it was not said. */
struct complaint {
    char *rule, *error, *detail, *kernel, *file, *line;
};

/* Reads the output of runs under one checker, in pieces of any size. */
struct checker_reader;
struct checker_reader *checker_reader_new(enum checker checker) NEVER_NULL;
/* Masks the job's secrets in the output, before a field is cut through one. */
void checker_reader_hide_secrets(struct checker_reader *reader, const Rrun__Start *start);
void checker_reader_feed(struct checker_reader *reader, const char *data, size_t size);
void checker_reader_end_run(struct checker_reader *reader);
/* NULL if the checker has shown that it was at work. Otherwise why it was not, or what to do. */
const char *checker_reader_trouble(const struct checker_reader *reader);
/* Whether the checker is a program, and has given no sign of itself. */
bool checker_reader_lacks_program(const struct checker_reader *reader);
/* The first that names a place in a kernel, or else the first of all, or NULL. */
const struct complaint *checker_reader_complaint(const struct checker_reader *reader);
void checker_reader_free(struct checker_reader *reader);
