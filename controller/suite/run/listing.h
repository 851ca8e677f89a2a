/* Asks a GoogleTest binary for its cases, on a runner. */
#pragma once

#include "controller/suite/run/trial.h"

/* Takes the cases, which are none if the binary is to run as one test. If it fails, the binary is
 * not run, for that reason. */
typedef int listing_handler(void *context, const struct test *binary, const struct cell *cell,
                            const struct strings *cases, struct error *err);

/* The trial gets a result only if the listing fails. `may_run_whole` says whether a binary that
 * cannot list its cases is wanted as one test. */
void listing_submit(struct trial *trial, bool may_run_whole, listing_handler *on_listed,
                    void *context);
