/* rrun trust: consent to all that a checkout's config file says. */
#include "controller/cli/call.h"

#include "base/path.h"

#include <stdio.h>
#include <stdlib.h>

static int run(const struct call *call, struct error *err)
{
    if (call->operands.count > 1) {
        error_format(err, 0, "trust takes one file at most");
        return COMMAND_MISUSED;
    }
    auto_free char *path = call->operands.count ? realpath(call->operands.items[0], NULL)
                                                : config_find_nearest(call->cwd);
    if (!path) {
        error_format(err, 0, "there is no %s",
                     call->operands.count ? call->operands.items[0]
                                          : "rrun.conf in or above this folder");
        return COMMAND_MISUSED;
    }
    if (config_trust(path, call->consent_dir, err) < 0)
        return COMMAND_FAILED;
    printf("%s is trusted until it changes\n", path);
    return 0;
}

const struct command command_trust = {
    .name = "trust",
    .usage = "[FILE]",
    .summary = "Let a checkout's rrun.conf run commands and send outside files",
    .details = "Without a FILE it is the nearest rrun.conf. Consent ends when the file changes.",
    .topic = TOPIC_SETUP,
    .run = run,
};
