/* rrun trust: consent to all that a checkout's config file says. */
#include "controller/cli/call.h"

#include "base/path.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* As a later call will find it: by the name in its folder, even if that is a link. */
static char *find_named(const char *cwd, const char *named)
{
    auto_free char *path = path_join(cwd, named), *parent = path_parent(path),
                   *folder = realpath(parent, NULL);
    return folder && access(path, F_OK) == 0 ? path_join(folder, path_name(path)) : NULL;
}

static int run(const struct call *call, struct error *err)
{
    if (call->operands.count > 1)
        return misused(err, "trust takes one file at most");
    auto_free char *path = call->operands.count ? find_named(call->cwd, call->operands.items[0])
                                                : config_find_nearest(call->cwd);
    if (!path)
        return misused(err, "there is no %s",
                       call->operands.count ? call->operands.items[0]
                                            : "rrun.conf in or above this folder");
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
