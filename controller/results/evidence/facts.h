/* A runner's facts and a test's variables, as text. */
#pragma once

#include "proto/message.h"

/* `devices` are ids between commas. With NULL, the facts of every device count. */
bool fact_concerns(const Rrun__Fact *fact, const char *devices);
/* What goes before its name, such as "library ". */
const char *fact_prefix(const Rrun__Fact *fact) NEVER_NULL;
/* The value, or why it is not known. Not escaped. */
const char *variable_shown_value(const Rrun__Variable *variable) NEVER_NULL;
/* The driver that a job had in place of the runner's, or NULL. Takes NULL. */
const Rrun__Driver *evidence_other_driver(const Rrun__Evidence *evidence);
/* Whether the fact is one that such a driver makes untrue of the job. */
bool fact_is_runners_driver(const Rrun__Fact *fact);
char *driver_describe(const Rrun__Driver *driver) NEVER_NULL;
