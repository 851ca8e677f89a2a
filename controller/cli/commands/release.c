/* rrun release: ends a reservation early. */
#include "controller/cli/lab.h"

static const struct setting settings[] = {
    CHANGE_DEVICE_SETTING,
    { 0 },
};

static int run(const struct call *call, struct error *err)
{
    return call_change(call, RRUN__LAB_REQUEST__ACTION__RELEASE, err);
}

const struct command command_release = {
    .name = "release",
    .usage = "-H HOST [--device ID]",
    .summary = "End a reservation",
    .details =
        "It ends your own. An admin who has none there ends other people's.\n" CHANGE_EXIT_CODES,
    .topic = TOPIC_LAB,
    .groups = FOR_HOSTS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct change_options),
    .run = run,
};
