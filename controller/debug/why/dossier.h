/* All that is known of one failure. It turns records and history into the inquiry's numbered facts,
 * and the inquiry's experiments back into jobs. Nothing here is for a running loop. */
#pragma once

#include "controller/debug/why/checkers.h"
#include "controller/debug/why/company.h"
#include "controller/debug/why/pair.h"
#include "controller/debug/why/target.h"

struct dossier {
    const struct why_sources *sources;
    const struct why_target *target;
    const char *trouble;     /* why it cannot be looked into, or NULL */
    struct strings notes;    /* what could not be tried */
    struct strings withheld; /* a line for each secret that reruns went without */
    struct inquiry_facts facts;
    struct notebook notebook;

    struct recorded failure; /* may have no record if the target is live */
    struct symptom symptom;
    struct plan plan;          /* if the target is live */
    struct replay job;         /* where it failed, with no words that choose cases */
    struct replay travelling;  /* the same from its record, for other runners; made on first need */
    const char *cannot_travel; /* why not, or NULL */
    struct spool spool;
    ARRAY(struct timed_case) cases; /* those before it in its process, and then the test itself */
    struct company company;
    struct other_place {
        const char *host, *device; /* the last may be NULL */
        const char *passing_job;
    } places[INQUIRY_PLACES_MAX];
    const char *twins[INQUIRY_TWINS_MAX]; /* their ids */
    json_t *last_pass;                    /* as history has it, or NULL */
    const char *failing_job;              /* its latest failure alone */
    struct job_pair *pairs[INQUIRY_PASSES];
    struct checker_reader *checkers[CHECKER_COUNT]; /* NULL until one is tried */
    struct arena arena;
};

/* Both arguments must outlive it. */
struct dossier *dossier_open(const struct why_sources *sources,
                             const struct why_target *target) NEVER_NULL;
/* Completes the facts about that pass. */
void dossier_compare(struct dossier *dossier, unsigned pass);
/* Where the experiment is made. */
struct placement dossier_place(const struct dossier *dossier, struct experiment experiment);
/* Gives false, and enters why in the notebook, if the experiment cannot be made. `ret_inputs` is
 * NULL, or for the caller to release after the stage. */
bool dossier_cast(struct dossier *dossier, struct experiment experiment, struct cast *ret,
                  struct inputs **ret_inputs, struct arena *arena);
void dossier_free(struct dossier *dossier);
