/* rrun drain: takes a host or a device out of service. */
#include "controller/cli/lab.h"

static const struct setting settings[] = {
    { "reason", 0, SETTING_TEXT, CHANGE_OPTION(reason), "TEXT", "Why; shown to all users" },
    { "wait", 0, SETTING_SWITCH, CHANGE_OPTION(wait), NULL, "Return only when no test runs there" },
    CHANGE_DEVICE_SETTING,
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    const struct change_options *own = call->own;
    if (!own->reason || !*own->reason)
        return misused(err, "say why, with --reason TEXT");
    return call_change(call, RRUN__LAB_REQUEST__ACTION__DRAIN, err);
}

const struct command command_drain = {
    .name = "drain",
    .usage = "-H HOST [--device ID] --reason TEXT",
    .summary = "Take a host or a device out of service",
    .details = "For admins. Running tests finish, and no more start until 'rrun "
               "resume'.\n" CHANGE_EXIT_CODES,
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct change_options),
    .run = run,
};
