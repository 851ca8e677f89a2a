/* What differs between two runners, two jobs, or a runner then and now. */
#pragma once

#include "base/units.h"
#include "controller/debug/records/recorded.h"

enum topic {
    ABOUT_RUNNER,
    ABOUT_LIBRARY,
    ABOUT_VARIABLE,
    ABOUT_INPUT,
    ABOUT_SETTING
};

struct difference {
    enum topic topic;
    const char *name;       /* such as "driver gpu0", a library, a variable or a path */
    const char *values[2];  /* NULL on the side that has no such thing */
    const char *origins[2]; /* of a variable, or NULL */
    /* A record has only the files that its job got to, and the bytes of those that it read. So this
     * input may have been the same for both jobs. */
    bool is_doubtful;
    bool is_added; /* only side 1 has this input, or only it has read what looks the same to both */
};

struct differences {
    ARRAY(struct difference) list;
    struct arena arena;
};

void differences_of_runners(struct differences *out, const struct recorded sides[2]);
/* A library that only one job is known to have used is compared with the other's runner as it is
 * `now`, so that runner should have been asked about it. */
void differences_of_jobs(struct differences *out, const struct recorded sides[2]);
/* Between the job's runner as it was, and that or another as it is. */
void differences_from(struct differences *out, const struct recorded *job,
                      const struct recorded *other);
void differences_clear(struct differences *differences);
#define auto_differences __attribute__((cleanup(differences_clear)))

/* Each limit of a job, by the name of its difference. The table ends with no name. */
extern const struct limit_field {
    const char *name;
    size_t offset; /* of a uint64_t in Rrun__Limits */
    struct quantity (*show)(uint64_t value);
} limit_fields[];

const char *topic_name(enum topic topic);
/* Such as "variable ZE_DEBUG". Not escaped. */
char *difference_label(const struct difference *difference) NEVER_NULL;

/* The paths of the runner's libraries that the job used. */
void recorded_list_libraries(const Rrun__Record *record, struct strings *paths);
/* The variable as the test got it, or NULL if it was not set. */
const Rrun__Variable *recorded_variable(const Rrun__Record *record, const char *name);
/* The variable as the controller sent it, which may be to unset it; or NULL. */
const Rrun__Variable *recorded_asked_variable(const Rrun__Record *record, const char *name);
