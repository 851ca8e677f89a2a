/* What outlives a run, in one small SQLite file: what tests take, how they have fared on each host,
 * and what each suite's last run left undone. It holds no path of a run, so it can be carried in a
 * CI cache.
 *
 * Only history_duration_ms(), history_gpu_bytes() and history_note_result() are for a running loop.
 * They touch nothing that the history_add() of a suite's beginning does, so that may run on another
 * thread. */
#pragma once

#include "base/error.h"
#include "controller/results/store/event.h"
#include "controller/results/store/past.h"

enum {
    HISTORY_WINDOW = 100 /* how many attempts of a test are remembered for each host */
};

/* Opens nothing yet. `path` may be NULL, for the usual file in `state_folder`. After a function
 * here has failed once, the history reads as empty and takes no updates. */
struct history *history_new(const char *path, const char *state_folder) NEVER_NULL;
void history_free(struct history *history);

/* Reads what the test takes into memory, and with `with_cases` the same of every "TEST/...". A
 * `test` of NULL stands for all. */
int history_recall(struct history *history, const char *test, bool with_cases, struct error *err);
/* These give 0 for a test that is not known, or was not recalled. */
uint64_t history_duration_ms(struct history *history, const char *test);
uint64_t history_gpu_bytes(struct history *history, const char *test);
/* Adds to two JSON arrays, newest first: the test's last pass for each host, model and `vary`, and
 * its latest failures there, with the first since that pass. Each has these fields of a result:
 * status, started, job, host, device, model, driver, vary, reason and crash; and `run` and
 * `commit`. Attempts that an older rrun has entered are not among them. */
int history_past(struct history *history, const char *test, json_t *passes, json_t *failures,
                 struct error *err);
/* Reads all that is known of the tests that have run from that day on. */
int history_read_all(struct history *history, int64_t first_day, struct past_tests *past,
                     struct error *err);
/* Fails unless the suite's last run is known to its end. */
int history_unfinished(struct history *history, const char *suite, struct strings *tests,
                       struct error *err);

struct history_rate {
    const char *test, *host;
    const char *recent; /* oldest first: '.' for an attempt that passed, else 'F' */
    unsigned attempts, failures;
};
typedef void history_rate_visitor(void *context, const struct history_rate *rate);
/* Visits one test's rates, or with NULL those of every test that has failed somewhere. */
int history_rates(struct history *history, const char *test, history_rate_visitor *visit,
                  void *context, struct error *err);

/* Keeps what the history wants of a result in memory, for the update that ends its run. */
void history_note_result(struct history *history, const json_t *result);

struct history_update {
    const char *run;    /* its id; NULL: the suite only begins, and its last run no longer counts */
    const char *commit; /* of the run, or NULL */
    const char *suite;  /* NULL: leave the suites' last runs as they are */
    const struct strings *unfinished;
    bool prune;
};
int history_add(struct history *history, const struct history_update *update, struct error *err);
