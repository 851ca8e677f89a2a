/* A runner's facts and a test's variables, as text. */
#pragma once

#include "proto/message.h"

/* `devices` are ids between commas. With NULL, the facts of every device count. */
bool fact_concerns(const Rrun__Fact *fact, const char *devices);
/* Such as "kernel" or "library libc.so.6". Not escaped. */
char *fact_label(const Rrun__Fact *fact) NEVER_NULL;
/* The value, or why it is not known. Not escaped. */
const char *variable_shown_value(const Rrun__Variable *variable) NEVER_NULL;
/* A JSON string, also if it is empty, or null for NULL. */
struct json_t *value_as_json(const char *value);
