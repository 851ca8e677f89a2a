/* With -gsplit-dwarf a library keeps its line tables, and a skeleton of each unit. Which calls were
 * inlined is in the unit's .dwo file, or in the library's .dwp. */
#pragma once

#include "base/memory.h"

#include <elfutils/libdw.h>

/* The ones that have been looked for. */
struct split_units {
    ARRAY(struct split_unit) list;
};

/* Gives false if `unit` is no skeleton, or its other part cannot be had. In that part, ranges with
 * no base address of their own count from the skeleton's DW_AT_low_pc. */
bool split_units_find(struct split_units *units, Dwarf_Die *unit, const char *library,
                      Dwarf_Die *ret);
void split_units_clear(struct split_units *units);
