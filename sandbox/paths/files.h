/* A test's files as one whole: where each place of its view really lies. */
#pragma once

#include "sandbox/paths/upper.h"
#include "sandbox/paths/walk.h"

struct test_files {
    const struct sandbox_config *config;
    const struct sandbox_spec *spec;
    bool has_mounts; /* the kernel shows the view, and only needs the files fetched in time */
    struct lower *lower;
    struct walker *walker;
    struct upper upper;
    char *scratch, *layers[LOWER_LAYERS]; /* real paths, without mounts */
    unsigned alias_count;
};

/* Before any mount, and as the agent's user. */
int test_files_open(struct test_files *files, const struct sandbox_config *config,
                    const struct sandbox_spec *spec, struct error *err);
int test_files_enter(struct test_files *files, int scratch_fd, struct error *err);

/* As open(), but a lower file only for reading, and no link of the test's is followed. */
int test_files_open_place(const struct test_files *files, const struct place *place, int flags,
                          mode_t mode);
/* The real path of a name in the upper folder, or of the runner's. */
char *test_files_real_path(const struct test_files *files, const struct place *place) NEVER_NULL;
/* A shorter one, by way of a link in the scratch folder. */
char *test_files_short_path(struct test_files *files, const struct place *place) NEVER_NULL;
