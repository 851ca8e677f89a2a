/* Who used and reserved which devices, from the ledgers in a survey's replies. */
#pragma once

#include "controller/lab/output.h"
#include "controller/lab/survey.h"

/* Adds the tables and the events to `output`, and writes the page if it has one. Says which hosts
 * have no ledger, and gives the exit code. */
int usage_show(const struct survey *survey, struct answer *output);
