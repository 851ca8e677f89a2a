/* A runner's facts and a test's variables, as text. */
#pragma once

#include "proto/message.h"

/* `devices` are ids between commas. With NULL, the facts of every device count. */
bool fact_concerns(const Rrun__Fact *fact, const char *devices);
/* What goes before its name, such as "library ". */
const char *fact_prefix(const Rrun__Fact *fact) NEVER_NULL;
/* The value, or why it is not known. Not escaped. */
const char *variable_shown_value(const Rrun__Variable *variable) NEVER_NULL;
