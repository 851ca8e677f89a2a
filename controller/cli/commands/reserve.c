/* rrun reserve: holds a host or a device for one user. */
#include "controller/cli/lab.h"

static const struct setting settings[] = {
    { "for", 0, SETTING_TIME, CHANGE_OPTION(duration_ms), "TIME", "How long, from now" },
    { "reason", 0, SETTING_TEXT, CHANGE_OPTION(reason), "TEXT", "Shown to the others" },
    CHANGE_DEVICE_SETTING,
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    if (!((const struct change_options *)call->own)->duration_ms)
        return misused(err, "say for how long, as in --for 30m");
    return call_change(call, RRUN__LAB_REQUEST__ACTION__RESERVE, err);
}

const struct command command_reserve = {
    .name = "reserve",
    .usage = "-H HOST [--device ID] --for TIME",
    .summary = "Hold a host or a device for yourself",
    .details =
        "Other users' running tests finish, and no more of theirs start.\n" CHANGE_EXIT_CODES,
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct change_options),
    .run = run,
};
