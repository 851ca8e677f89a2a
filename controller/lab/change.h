/* What reserve, release, drain and resume share: each asks hosts for one change, and shows how they
 * stand after it. */
#pragma once

#include "controller/cli/call.h"
#include "controller/lab/survey.h"

/* Their own options. Each command's table names those that it takes. */
struct change_options {
    struct strings devices;
    char *reason;
    uint64_t duration_ms;
    bool wait;
};

#define CHANGE_OPTION(field) offsetof(struct change_options, field)
#define CHANGE_DEVICE_SETTING                                                                      \
    {                                                                                              \
        "device", 0, SETTING_WORDS, CHANGE_OPTION(devices), "ID", "Only this device; may repeat"   \
    }
#define CHANGE_EXIT_CODES                                                                          \
    "Exits with 0, with 1 if a host refused, and with 125 if one gave no answer."

int change_run(struct call *call, Rrun__LabRequest__Action action, struct error *err);
