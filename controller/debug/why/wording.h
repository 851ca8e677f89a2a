/* An explanation as the `why` event, with its text for people. */
#pragma once

#include "controller/debug/why/dossier.h"

/* `stop` is why the inquiry did not end by itself, or NULL. The caller owns the fields. */
json_t *wording_make_event(const struct dossier *dossier, const struct explanation *explanation,
                           const char *stop) NEVER_NULL;
/* One line, safe to show, with the runs so far. The caller frees it. */
char *wording_show_runs(const struct dossier *dossier) NEVER_NULL;
