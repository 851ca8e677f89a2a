/* Which commit a run tests. */
#pragma once

#include <stdbool.h>

/* Whether the working folder is in a git checkout. It costs far less than asking git. */
bool commit_has_checkout(void);
/* What git says is checked out, or NULL. Not for a loop. */
char *commit_of_checkout(void);
/* What a CI system says, for a job that has only built files, or whose checkout git distrusts since
 * another user owns it. NULL if there is none. */
const char *commit_of_ci_job(void);
