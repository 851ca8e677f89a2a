#include "controller/results/evidence/facts.h"

#include "base/strings.h"
#include "proto/driver_version.h"

bool fact_concerns(const Rrun__Fact *fact, const char *devices)
{
    if (!devices || !fact->device.len)
        return true;
    auto_strings struct strings ids = { 0 };
    strings_split(&ids, devices, ",");
    return strings_contain(&ids, text_of(fact->device));
}

const char *fact_prefix(const Rrun__Fact *fact)
{
    static const char *const kinds[] = { [RRUN__FACT__KIND__SYSTEM] = "",
                                         [RRUN__FACT__KIND__DEVICE] = "device ",
                                         [RRUN__FACT__KIND__DRIVER] = "driver ",
                                         [RRUN__FACT__KIND__LIBRARY] = "library ",
                                         [RRUN__FACT__KIND__VARIABLE] = "variable " };
    return (size_t)fact->kind < COUNT_OF(kinds) ? kinds[fact->kind] : "";
}

const char *variable_shown_value(const Rrun__Variable *variable)
{
    if (variable->unset)
        return "<unset>";
    if (variable->secret)
        return "<secret>";
    return variable->unrecorded ? "<not recorded>" : text_of(variable->value);
}

const Rrun__Driver *evidence_other_driver(const Rrun__Evidence *evidence)
{
    return evidence && evidence->driver && evidence->driver->origin.len ? evidence->driver : NULL;
}

bool fact_is_runners_driver(const Rrun__Fact *fact)
{
    return fact->kind == RRUN__FACT__KIND__DRIVER &&
           (fact->device.len || string_is(text_of(fact->name), FACT_CPU_DRIVER));
}

char *driver_describe(const Rrun__Driver *driver)
{
    return xformat("%s%s%s, from %s",
                   driver->version.len ? text_of(driver->version) : "of unknown version",
                   driver->name.len ? ", " : "", text_of(driver->name), text_of(driver->origin));
}
