/* The file system that one test sees: an overlay on its tree as the root, with the runner's system
 * folders, /proc and /dev mounted on top. */
#pragma once

#include "sandbox/view/template.h"

/* Builds the view in this process's own copy of the template, and makes it the root. Gives a
 * descriptor of the scratch space, whose upper/ is exactly what the test writes. */
int view_enter(const struct template *template, const struct sandbox_spec *spec, struct error *err);
