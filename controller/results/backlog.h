/* Keeps a run's slow work off the loop, and all that follows it in order. Work is slow if it uses
 * the history, or its time grows with a log or a folder. */
#pragma once

#include "base/work.h"

/* Calls `slow` and then `then`, after all that was added before. Either may be NULL. Both are
 * called before this returns, unless the loop would have to wait; then `slow` gets the thread of
 * `lane`, which must have only one. */
void backlog_add(struct workers *lane, work_function *slow, work_function *then, void *context);
