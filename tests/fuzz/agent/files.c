/* The files that an agent reads. */
#include "../fuzz.h"

#include "agent/devices/fdinfo.h"
#include "agent/devices/kernel_log.h"
#include "agent/policy/holds.h"
#include "agent/policy/ledger.h"
#include "agent/records/entry.h"

FUZZ_TARGET(agent_config)
{
    auto_strings struct strings words = { 0 };
    strings_format(&words, "--config=%s", input_save(input, "agent.conf"));
    struct agent_config config = { 0 };
    struct command_line line = { .tags = FOR_SERVE };
    struct error err;
    (void)agent_config_load(&config, words.items, &line, &err);
    strings_clear(&line.operands);
    strings_clear(&line.given);
    agent_config_clear(&config);
}

/* The input is read as the holds, the ledger, a file of job records, a line of the kernel's log
 * and a descriptor's fdinfo. */
FUZZ_TARGET(agent_state)
{
    char id[] = "gpu0", pci[] = "0000:03:00.0";
    struct devices devices = { { &(struct device){ .id = id, .pci = pci }, 1, 1 } };
    struct holds holds = { .devices = &devices };
    struct error err;
    (void)holds_load(&holds, input_save(input, "holds"), "boot", &err);
    auto_buffer struct buffer text = { 0 }, file = { 0 };
    array_each(hold, &holds.list)
        hold_describe(&holds, hold, &text);
    holds_clear(&holds);

    struct ledger *ledger = ledger_new(input_save(input, "ledger"));
    ledger_enter(ledger, &(struct ledger_rows){ 0 }, &(struct reservations){ 0 }, 1800000000000);
    ledger_free(ledger);

    struct entry_content entry;
    buffer_add(&file, input.text, input.size);
    if (entry_find(&file, "0123456789ab", &entry, &err) == 1)
        require(entry.data >= file.data && entry.data + entry.size <= file.data + file.size);

    (void)kernel_log_classify(input.text);
    (void)kernel_log_find_devices(input.text, &devices);
    (void)fdinfo_parse(input.text, pci, &(struct drm_client){ 0 });
}
