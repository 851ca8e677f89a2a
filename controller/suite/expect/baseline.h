/* Writes the rules under which a run would have been as expected. */
#pragma once

#include "controller/attempt/matrix.h"
#include "controller/model/status.h"

struct baseline {
    ARRAY(struct sighting) sightings;
};

/* What it points to must last until the rules are written. */
struct sighting {
    const char *test;
    const struct site *site;
    const struct strings *vary;
    enum status status;
};

/* Takes one result of a test that ran. */
void baseline_add(struct baseline *baseline, const struct sighting *sighting);
void baseline_write(struct baseline *baseline, struct buffer *out);
void baseline_clear(struct baseline *baseline);
