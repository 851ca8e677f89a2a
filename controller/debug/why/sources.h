/* Where an investigation gets its records and its history from, and what it runs jobs with. */
#pragma once

#include "controller/debug/diff/reruns.h"

#include <jansson.h>

struct why_sources {
    struct rerun_setup reruns; /* with no spool */
    const char *cache_dir;
    const bool *is_stopped;
    /* As call_find_runner(), for one of the dispatcher's hosts. */
    int (*find_runner)(void *context, const char *host, struct recorded *ret, struct error *err);
    /* As history_past(). */
    void (*recall)(void *context, const char *test, json_t *passes, json_t *failures);
    void *context;
};

/* Asks for a record that can be run again, and about these libraries, which may be NULL. The caller
 * clears `ret` either way, which has the record if only its files are lacking. */
int why_sources_open_job(const struct why_sources *sources, const char *host, const char *job,
                         const struct strings *libraries, struct recorded *ret, struct error *err);
/* All zero if it is not one of the dispatcher's. */
struct host_view why_sources_host(const struct why_sources *sources, const char *host);
/* Whether the job timed out, and the kernel logged a fault of its GPU. */
bool record_hung_device(const Rrun__Record *record);
