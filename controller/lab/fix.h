/* `rrun doctor --fix`: finding, showing and applying the remedies that need root. They come from
 * rrun's own script, never from an agent's words, and run only on the host that printed them. */
#pragma once

#include "controller/lab/survey.h"
#include "controller/results/answer.h"

/* For the answers to a DOCTOR request. Gives whether every remedy that was tried worked. */
bool fix_hosts(const struct survey *survey, bool only_shows, struct answer *output);
