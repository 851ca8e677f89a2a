/* The reports on a run. Each reads the run's journals as it writes, so its memory is bounded. */
#pragma once

#include "controller/results/formats/overview.h"
#include "controller/results/outlet.h"

void junit_write(const struct overview *overview, struct outlet *outlet);
void html_write(const struct overview *overview, struct outlet *outlet);

struct summary_style {
    bool colour;
    bool whole; /* the output of every failure, however many there are */
};
/* For people: the failures with their output, the notices and the verdict. */
void summary_write(const struct overview *overview, struct summary_style style,
                   struct outlet *outlet);
/* Adds "CRASH", padded and perhaps in colour. */
void summary_add_label(enum status status, bool colour, struct buffer *out);

/* Writes annotations to `log`, and adds to the step's summary if there is one. */
void github_write(const struct overview *overview, struct outlet *log);
