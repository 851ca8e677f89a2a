/* The pages with plots over time: plots.html, the style and the scripts in one file, with a
 * command's own script and its data. */
#pragma once

#include "controller/results/outlet.h"

#include <jansson.h>

/* `summary` is a sentence for the page's top. Does nothing with an outlet that is closed. */
void plots_write(struct outlet *outlet, const char *summary, const json_t *data,
                 const char *script);
