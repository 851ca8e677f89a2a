#include "proto/calls.h"

/* The order is part of the protocol. */
const char *const allowable_calls[] = { "perf_event_open", "io_uring", "userfaultfd", "bpf", NULL };

int allowable_calls_parse(const struct strings *names, uint32_t *ret, struct error *err)
{
    *ret = 0;
    array_each(name, names)
        if (!string_among(*name, allowable_calls))
            return error_set(err, 0,
                             "--allow-call: '%s' is not " ALLOWABLE_CALLS_TEXT
                             "\nany other denied call needs --sandbox off",
                             *name);
    for (size_t i = 0; allowable_calls[i]; i++)
        *ret |= (uint32_t)strings_contain(names, allowable_calls[i]) << i;
    return 0;
}

bool allowable_calls_list(uint32_t set, struct strings *names)
{
    for (size_t i = 0; allowable_calls[i]; i++, set >>= 1)
        if (set & 1)
            strings_add(names, allowable_calls[i]);
    return set == 0;
}

void start_allow_calls(Rrun__Start *start, uint32_t set, struct arena *arena)
{
    start_set_need(start, ABILITY_ALLOW_CALL, set != 0, arena);
    start->allowed_calls = set;
}

const char *allowable_calls_find(const char *call)
{
    const char *const *name = allowable_calls;
    while (*name && !string_after(call, *name))
        name++;
    return *name;
}
