/* The weaker levels' stand-in for a view: a private copy of the tree in a scratch folder. */
#pragma once

#include "sandbox/sandbox.h"

/* Gives a descriptor of the scratch folder. */
int copy_make(const struct sandbox_config *config, const struct sandbox_spec *spec,
              struct error *err);
