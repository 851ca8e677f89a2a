/* Numbers, times and sizes as people write them. */
#pragma once

#include "base/error.h"

struct quantity {
    char text[32];
};

int units_parse_integer(const char *text, int64_t least, int64_t most, int64_t *ret,
                        struct error *err);
int units_parse_time(const char *text, uint64_t *ret_ms, struct error *err);
int units_parse_size(const char *text, uint64_t *ret_bytes, struct error *err);
/* For a GPU's memory, where a small number without a unit is a mistake. */
int units_parse_large_size(const char *text, uint64_t *ret_bytes, struct error *err);
int units_parse_switch(const char *text, bool *ret, struct error *err);

struct quantity units_show_time(uint64_t ms);
struct quantity units_show_size(uint64_t bytes);
/* "1 test" or "2 tests". The noun is short, and its plural ends in an added s. */
struct quantity units_show_count(uint64_t count, const char *noun);
/* A clock_wall_ms() as "2025-03-01 14:05 UTC". */
struct quantity units_show_date(uint64_t ms);
