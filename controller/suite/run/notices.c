#include "controller/suite/run/notices.h"

#include "base/units.h"

enum {
    SHORTAGES_NAMED = 10
};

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

char *run_notices_add_shortage(struct run_notices *notices, const struct past *past)
{
    const struct attempt_facts *crowded = &past->counted;
    auto_free char *evidence =
        past->shortage == SHORTAGE_PROVEN
            ? xformat("other tests held %s of %s",
                      units_show_size(crowded->memory.beside_bytes).text,
                      units_show_size(crowded->memory.room_bytes).text)
            : xstrdup("it said that memory ran out, which could not be measured");
    char *reason = xformat("it passed alone after a %s on %s/%s; %s", status_name(crowded->status),
                           crowded->time.site->host, crowded->time.site->device, evidence);
    if (notices->shortages++ < SHORTAGES_NAMED)
        buffer_format(&notices->first_shortages, "\n%s: %s", past->subject.test->name, reason);
    return reason;
}

void run_notices_report(struct run_notices *notices)
{
    if (notices->shortages)
        results_notice(
            notices->results, "memory",
            "failures that were put down to a lack of GPU memory, and do not count: %zu%s%s\n"
            "--gpu-memory SIZE, or a manifest's gpu_memory, sets aside what a test needs",
            notices->shortages, buffer_text(&notices->first_shortages),
            notices->shortages > SHORTAGES_NAMED ? "\nand others" : "");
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
    buffer_clear(&notices->first_shortages);
}
