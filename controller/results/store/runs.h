/* The stored runs, and reading them. A run is a folder:
 *
 *     runs/ID/journal/CALL.jsonl    the events of one call of rrun
 *     runs/ID/logs/                 raw logs, and the files that tests wrote
 *
 * Each call has a journal of its own, so calls that share a run never wait for each other. */
#pragma once

#include "base/error.h"
#include "controller/results/store/event.h"

enum {
    RUN_FORMAT = 1
};

/* A whole run, or one call's part in it. */
struct run {
    char *id, *folder;
    struct strings journals; /* paths, oldest first */
    char *rest; /* the path of what the last journal lacks, as the disk failed; or NULL */
};

/* The folder name for a run's name. */
char *runs_id_of(const char *name) NEVER_NULL;
/* The ids of the runs below the state folder, newest first. */
void runs_list(const char *state_folder, struct strings *ids);
/* Removes all but the newest `keep` runs and those in progress. With 0, the default rule holds. */
void runs_prune(const char *state_folder, size_t keep);

/* `which` is a name, an id, the path of a run's folder, or NULL for the newest run. */
int run_find(struct run *run, const char *state_folder, const char *which, struct error *err);
void run_clear(struct run *run);
#define auto_run __attribute__((cleanup(run_clear)))

/* Calls `visit` with each event. If `passes` is not NULL, most passes are counted there instead,
 * which is far quicker. Lines that are cut short or damaged are left out. */
typedef void event_visitor(void *context, const json_t *event);
int run_read(const struct run *run, size_t *passes, event_visitor *visit, void *context,
             struct error *err);
/* The same for a reader that wants no results, of which it gets few or none. */
int run_read_others(const struct run *run, event_visitor *visit, void *context, struct error *err);
/* Where a log that an event names is now, as the run may have been moved. NULL if it names none. */
char *run_log_path(const struct run *run, const json_t *event, const char *key);
