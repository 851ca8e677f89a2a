/* What the agent can say about itself and about a job that has ended, and the records that it keeps
 * of jobs. Other folders use only this header and requests.h. */
#pragma once

#include "agent/devices/installed.h"
#include "agent/records/given_driver.h"
#include "agent/trees/snapshot.h"
#include "sandbox/sandbox.h"

/* What a reload can change. */
struct record_settings {
    uint64_t size_bytes, age_ms;
    const struct strings *features;
    const struct environment *environment;
    const struct devices *devices;
};

/* Touches no file until it is used. It copies the settings, and borrows the rest. */
struct records *records_new(const char *state_dir, struct store *store,
                            const struct sandbox_config *sandbox, struct installed_drivers *drivers,
                            const struct record_settings *settings);
void records_configure(struct records *records, const struct record_settings *settings);
/* Starts to remove old records in the background, if records_add_job() has made that due. */
void records_prune(struct records *records);
/* After all callers' workers have finished. Takes NULL. */
void records_free(struct records *records);

/* The rest is not for the loop. Several threads may be in it at once. */

Rrun__Fingerprint *records_fingerprint(struct records *records, struct arena *arena);

struct neighbours {
    Rrun__Neighbour **items;
    size_t count;
};

struct ended_job {
    const char *name, *user;
    const Rrun__Start *start;
    const struct sandbox_result *result;
    const struct strings *devices;    /* the ids of those that it held */
    const struct strings *grafts;     /* see sandbox_spec */
    const struct strings *kernel_log; /* may be NULL */
    struct snapshot files;
    struct driver_use driver;
    struct neighbours neighbours;
};

/* The last step before `exit` is sent: adds the evidence, takes secrets out, and records the job.
 * records_prune() should follow on the loop. */
void records_add_job(struct records *records, const struct ended_job *job, Rrun__Exit *exit,
                     struct arena *arena);

/* For requests.c. */
struct archive *records_archive(struct records *records);
struct runner_facts *records_facts(struct records *records);
