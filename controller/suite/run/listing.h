/* Asks a framework's source for its cases, on a runner. */
#pragma once

#include "controller/suite/run/batcher.h"

/* Takes the cases. `list` is NULL for a binary that is to run as one test. If it fails, the source
 * is not run, for that reason. */
typedef int listing_handler(void *context, const struct test *source, const struct cell *cell,
                            const struct case_list *list, struct error *err);

/* The trial gets a result only if the listing fails. `may_run_whole` says whether a binary that
 * cannot list its cases is wanted as one test. `kept` gets the cases' traits. */
void listing_submit(struct trial *trial, struct batcher *batcher, bool may_run_whole,
                    struct arena *kept, listing_handler *on_listed, void *context);
