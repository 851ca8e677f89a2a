/* rrun resume: puts a drained or quarantined host or device back in service. */
#include "controller/cli/lab.h"

static const struct setting settings[] = {
    CHANGE_DEVICE_SETTING,
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    return call_change(call, RRUN__LAB_REQUEST__ACTION__RESUME, err);
}

const struct command command_resume = {
    .name = "resume",
    .usage = "-H HOST [--device ID]",
    .summary = "Put a host or a device back in service",
    .details =
        "For admins. A quarantined device is reset and checked first, where it has such commands.\n"
        "Exits with 0, with 1 if a host refused or a named device stays out of service, and with\n"
        "125 if a host gave no answer.",
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct change_options),
    .run = run,
};
