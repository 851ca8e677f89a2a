/* The files that --json, --junit and --html name. */
#pragma once

#include "controller/results/formats/formats.h"
#include "controller/results/results.h"

struct reports {
    struct outlet json, junit, html;
};

/* Checks that each can be written, and changes none of them. */
int reports_open(struct reports *reports, const struct results_options *options, struct error *err);
/* Fails if one of them would overwrite that file. */
int reports_spare(const struct reports *reports, const char *path, struct error *err);
bool reports_use_stdout(const struct reports *reports);
/* Empties the files, so that a run that is killed does not leave an earlier run's reports. */
void reports_begin(struct reports *reports);
/* Adds a line to --json. */
void reports_add_event(struct reports *reports, const char *json);
/* Writes JUnit and HTML. */
void reports_write(struct reports *reports, const struct overview *overview);
int reports_close(struct reports *reports, struct error *err);
