/* Answers LabRequest: who may ask for what, and what each request changes. */
#pragma once

#include "agent/connection.h"

int requests_on_frame(struct connection *connection, const struct frame *frame, struct error *err);
