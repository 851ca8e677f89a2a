/* Answers the questions of one call of rrun about this runner and its records. */
#pragma once

#include "agent/cache/caller.h"
#include "agent/records/records.h"

struct record_requests *record_requests_new(struct records *records, const struct caller *caller);
/* Work that has been asked for is still done, but not answered. */
void record_requests_free(struct record_requests *requests);
/* For a RECORD_REQUEST frame. */
int record_requests_on_frame(struct record_requests *requests, const struct frame *frame,
                             struct error *err);
