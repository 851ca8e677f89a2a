/* What the lab's commands share. */
#pragma once

#include "controller/cli/call.h"
#include "controller/lab/change.h"

/* Runs the survey on the call's hosts, unless it has its addresses already. An error is misuse. */
int call_survey(const struct call *call, struct survey *survey, struct error *err);

/* For reserve, release, drain and resume, whose own options are a `struct change_options`. Each
 * command's table names those that it takes. */
#define CHANGE_OPTION(field) offsetof(struct change_options, field)
#define CHANGE_DEVICE_SETTING                                                                      \
    {                                                                                              \
        "device", 0, SETTING_WORDS, CHANGE_OPTION(devices), "ID", "Only this device; may repeat"   \
    }
#define CHANGE_EXIT_CODES                                                                          \
    "Exits with 0, with 1 if a host refused, and with 125 if one gave no answer."

int call_change(const struct call *call, Rrun__LabRequest__Action action, struct error *err);
