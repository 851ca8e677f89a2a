/* A host's state, as the `host` event and as rows of a table. */
#pragma once

#include "controller/lab/output.h"
#include "controller/lab/survey.h"

json_t *host_view_event(const struct host_answer *answer);
/* With `verbose`, also the features. */
void host_view_table(const struct survey *survey, bool verbose, struct buffer *out);

/* The outage that decides the state of a device, or of the host if `device` is "". Or NULL. */
const Rrun__Outage *host_view_outage(const Rrun__LabReply *reply, const char *device);
