#include "controller/suite/run/notices.h"

void run_notices_tell_of_device(const struct run_notices *notices,
                                const struct blame_action *action)
{
    const struct site *site = action->site;
    if (action->kind == BLAME_BAN)
        results_notice(notices->results, "device",
                       "DEVICE QUARANTINED for this run: %s/%s fails everything\n"
                       "%zu tests failed there in a row, and so did %s, which passed on another "
                       "device of its kind\n"
                       "its failures count against it, and run again elsewhere\n"
                       "to keep other runs off it: rrun drain -H %s --device %s --reason TEXT",
                       site->host, site->device, action->failures, action->witness.test->name,
                       site->host, site->device);
    else
        results_notice(notices->results, "device",
                       "the last tests on %s/%s all failed, and %s\n"
                       "they count as failures, but the device may be sick: rrun doctor -H %s",
                       site->host, site->device,
                       action->had_passed ? "earlier ones had passed there"
                                          : "no other device could show why",
                       site->host);
}

void run_notices_report(struct run_notices *notices)
{
    coverage_report(&notices->coverage, notices->results);
    if (notices->pin_conflicts)
        results_notice(notices->results, "pin",
                       "skipped for a pin conflict: %zu\n"
                       "to run them, choose a winner with --on-pin-conflict pin or test",
                       notices->pin_conflicts);
}

void run_notices_clear(struct run_notices *notices)
{
    coverage_clear(&notices->coverage);
}
