#include "agent/queue/apart.h"

/* `device` is NULL for the host itself. */
static bool holds_at(const Rrun__Apart *rule, const Rrun__Start *start, const char *device)
{
    for (size_t i = 0; i < rule->n_except; i++) {
        const char *rest = string_after(text_of(rule->except[i]), text_of(start->host_name));
        if (rest && (device ? *rest == '/' && string_is(rest + 1, device) : !*rest))
            return false;
    }
    return true;
}

/* Two jobs may meet if just one glob names them both. */
static bool are_named_by_different_globs(const Rrun__Apart *a, const Rrun__Apart *b)
{
    return a->rule == b->rule && a->globs && b->globs &&
           __builtin_popcount(a->globs | b->globs) > 1;
}

static bool must_not_meet(const Rrun__Start *own, const Rrun__Start *other, const char *device)
{
    for (size_t i = 0; i < own->n_apart; i++)
        for (size_t j = 0; j < other->n_apart; j++)
            if (are_named_by_different_globs(own->apart[i], other->apart[j]) &&
                holds_at(own->apart[i], own, device))
                return true;
    return false;
}

device_set apart_devices(const Rrun__Start *own, const Rrun__Start *other, device_set held,
                         const struct devices *devices)
{
    device_set shunned = 0;
    for (unsigned i = 0; i < devices->list.count; i++)
        if (device_set_has(held, i) && must_not_meet(own, other, devices->list.items[i].id))
            shunned |= device_set_of(i);
    return shunned;
}

bool apart_on_host(const Rrun__Start *own, const Rrun__Start *other)
{
    return must_not_meet(own, other, NULL);
}
