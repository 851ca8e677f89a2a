#include "base/units.h"

#include "base/strings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define QUANTITY_MAX 1e18

struct unit {
    const char *name;
    double factor;
};

int units_parse_integer(const char *text, int64_t least, int64_t most, int64_t *ret,
                        struct error *err)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < least || value > most)
        return error_set(err, 0, "'%s' is not a whole number from %" PRId64 " to %" PRId64, text,
                         least, most);
    *ret = value;
    return 0;
}

static bool parse_quantity(const char *text, const struct unit *units, uint64_t *ret)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    end += strspn(end, " ");
    while (units->name && strcasecmp(end, units->name) != 0)
        units++;
    value *= units->factor;
    if (!units->name || value > QUANTITY_MAX)
        return false;
    /* Zero means "no limit", so a tiny amount must not become it. */
    *ret = value > 0 && value < 1 ? 1 : (uint64_t)(value + 0.5);
    return true;
}

int units_parse_time(const char *text, uint64_t *ret_ms, struct error *err)
{
    static const struct unit units[] = { { "", 1e3 },    { "ms", 1 },    { "s", 1e3 },
                                         { "m", 6e4 },   { "min", 6e4 }, { "h", 36e5 },
                                         { "d", 864e5 }, { 0 } };
    if (!parse_quantity(text, units, ret_ms))
        return error_set(err, 0, "'%s' is not a time; write it like 90, 90s, 1.5m or 2h", text);
    return 0;
}

int units_parse_size(const char *text, uint64_t *ret_bytes, struct error *err)
{
    static const struct unit units[] = { { "", 1 },        { "B", 1 },        { "K", 0x1p10 },
                                         { "KB", 0x1p10 }, { "KiB", 0x1p10 }, { "M", 0x1p20 },
                                         { "MB", 0x1p20 }, { "MiB", 0x1p20 }, { "G", 0x1p30 },
                                         { "GB", 0x1p30 }, { "GiB", 0x1p30 }, { "T", 0x1p40 },
                                         { "TB", 0x1p40 }, { "TiB", 0x1p40 }, { 0 } };
    if (!parse_quantity(text, units, ret_bytes))
        return error_set(err, 0, "'%s' is not a size; write it like 512M or 1.5G", text);
    return 0;
}

int units_parse_large_size(const char *text, uint64_t *ret_bytes, struct error *err)
{
    if (units_parse_size(text, ret_bytes, err) < 0)
        return -1;
    if (*ret_bytes && *ret_bytes < 0x100000 && !text[strspn(text, "0123456789. ")])
        return error_set(err, 0, "'%s' would be bytes; add a unit, as in %sM or %sG", text, text,
                         text);
    return 0;
}

int units_parse_switch(const char *text, bool *ret, struct error *err)
{
    static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *ret = i % 2;
            return 0;
        }
    }
    return error_set(err, 0, "'%s' is neither yes nor no", text);
}

struct quantity units_show_time(uint64_t ms)
{
    static const struct {
        const char *name;
        uint64_t ms;
    } units[] = { { "d", 86400000 }, { "h", 3600000 }, { "min", 60000 }, { "s", 1000 } };
    struct quantity shown;
    snprintf(shown.text, sizeof shown.text, "%.3g s", (double)ms / 1e3);
    for (size_t i = 0; i + 1 < COUNT_OF(units); i++) {
        if (ms < 2 * units[i].ms)
            continue;
        unsigned rest = (unsigned)(ms % units[i].ms / units[i + 1].ms);
        int size = snprintf(shown.text, sizeof shown.text, "%" PRIu64 " %s", ms / units[i].ms,
                            units[i].name);
        if (rest)
            snprintf(shown.text + size, sizeof shown.text - (size_t)size, " %u %s", rest,
                     units[i + 1].name);
        break;
    }
    return shown;
}

struct quantity units_show_date(uint64_t ms)
{
    struct quantity shown = { "the far future" };
    struct tm date;
    if (gmtime_r(&(time_t){ (time_t)(ms / 1000) }, &date))
        (void)strftime(shown.text, sizeof shown.text, "%Y-%m-%d %H:%M UTC", &date);
    return shown;
}

struct quantity units_show_size(uint64_t bytes)
{
    static const char *const names[] = { "bytes", "KiB", "MiB", "GiB", "TiB" };
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(names); unit++)
        value /= 1024;
    struct quantity shown;
    snprintf(shown.text, sizeof shown.text, "%.4g %s", value, names[unit]);
    return shown;
}

struct quantity units_show_count(uint64_t count, const char *noun)
{
    struct quantity shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
    return shown;
}
