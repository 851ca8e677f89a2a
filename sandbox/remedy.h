/* What to do on a host that denies the full sandbox. Each remedy follows from what can be seen of
 * this process, so none asks for what has been done already. */
#pragma once

#include "base/error.h"

/* Adds lines to the error of a spawner, unless the step that failed gave a remedy. Gives -1. */
int remedy_for_host(struct error *err);
