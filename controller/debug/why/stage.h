/* Makes the runs of one experiment, one after the other, and enters them in its page. Neighbours
 * are started as they were at the failure, and the test runs again and again while they last. */
#pragma once

#include "controller/debug/why/checkers.h"
#include "controller/debug/why/inquiry.h"
#include "controller/debug/why/part.h"
#include "controller/model/status.h"
#include "proto/ending.h"

enum timing {
    TIMING_AS_IT_WAS,
    TIMING_TOGETHER,
    TIMING_CENTRED,
    TIMING_COUNT
};

/* An extra is a neighbour that runs beside the test. This also holds what stages learn of it. */
struct extra {
    struct part part;
    bool was_in_suite;
    int64_t from_ms;      /* when it began, since the test did */
    uint64_t duration_ms; /* of its job */
    bool began_as_case;   /* so `from_ms` leaves out the start of its process, which takes: */
    uint64_t startup_ms;
    unsigned tries[TIMING_COUNT], hits[TIMING_COUNT];
};

/* The failure that is looked for, and what stages have learnt of its test. */
struct symptom {
    enum status status;
    bool has_ending; /* a case is known by its status alone */
    struct ending ending;
    uint64_t duration_ms;
    bool began_as_case;
    uint64_t startup_ms;
};

/* The jobs of one experiment, and how to judge them. */
struct cast {
    struct part test;
    struct extra **extras;
    size_t extra_count;
    struct symptom *symptom;
    uint64_t patience_ms; /* for a turn at its place; 0 is no limit */
    /* Hears of each run that is entered. */
    void (*on_run)(void *context, const struct page *page, const struct outcome *outcome);
    void *context;
    struct checker_reader *checker; /* unless NULL, it judges the test's runs */
};

/* All that the cast points to must outlive the stage. It calls dispatch_pause() when it is over. */
struct stage *stage_start(struct dispatch *dispatch, const struct cast *cast, struct want want,
                          struct notebook *notebook);
bool stage_is_over(const struct stage *stage);
/* Whether a run at that place would disturb it. */
bool stage_holds(const struct stage *stage, const struct placement *place);
/* How many jobs it may run on that host at once. */
size_t stage_count_slots(const struct stage *stage, const char *host);
/* It must be over. */
void stage_free(struct stage *stage);
