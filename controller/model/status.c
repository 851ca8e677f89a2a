#include "controller/model/status.h"

#include "base/strings.h"

static const struct {
    const char *name;
    bool failure, ran;
} statuses[STATUS_COUNT] = {
    [STATUS_PASS] = { "pass", .ran = true },
    [STATUS_XFAIL] = { "xfail", .ran = true },
    [STATUS_SKIP] = { "skip" },
    [STATUS_FLAKY] = { "flaky", .ran = true },
    [STATUS_FAIL] = { "fail", .failure = true, .ran = true },
    [STATUS_CRASH] = { "crash", .failure = true, .ran = true },
    [STATUS_TIMEOUT] = { "timeout", .failure = true, .ran = true },
    [STATUS_OOM] = { "oom", .failure = true, .ran = true },
    [STATUS_XPASS] = { "xpass", .failure = true, .ran = true },
    [STATUS_NOT_RUN] = { "not-run", .failure = true },
    [STATUS_LOST] = { "lost" },
};

const char *status_name(enum status status)
{
    return statuses[status].name;
}

enum status status_from_name(const char *name)
{
    enum status status = 0;
    while (status < STATUS_LOST && !string_is(name, statuses[status].name))
        status++;
    return status;
}

bool status_is_failure(enum status status)
{
    return statuses[status].failure;
}

bool status_had_failure(enum status status)
{
    return status_is_failure(status) || status == STATUS_FLAKY;
}

bool status_needs_a_look(enum status status)
{
    return status_had_failure(status) || status == STATUS_LOST;
}

bool status_ran(enum status status)
{
    return statuses[status].ran;
}
