/* Gives a trial a job of its own. */
#pragma once

#include "controller/suite/run/trial.h"

void single_submit(struct trial *trial);

/* Longer than any test, so that a task which others wait for goes first. */
#define URGENT_MS UINT32_MAX
