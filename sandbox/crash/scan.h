/* Finds the caller of code that has no unwind table, by searching the stack. */
#pragma once

#include "sandbox/crash/maps.h"
#include "sandbox/crash/registers.h"

#include <elfutils/libdwfl.h>

struct caller_search {
    Dwfl *dwfl;
    const struct memory_copy *stack;
    /* Takes a signature off a return address. */
    Dwarf_Word (*make_plain)(void *context, Dwarf_Word word);
    /* Whether unwind tables lead from these registers all the way to the thread's start. */
    bool (*leads_to_start)(void *context, const struct registers *registers);
    void *context;
};

/* Changes the registers of a frame into its caller's, with a `pc` within the call. */
bool scan_for_caller(const struct caller_search *search, struct registers *registers);
/* Gives false if no table covers the address. `ret_is_start`: it says that there is no caller. */
bool scan_has_table(Dwfl *dwfl, Dwarf_Addr address, bool *ret_is_start);
