#include "controller/files/return/mishaps.h"

#include <stdlib.h>

enum {
    NOTES_MAX = 5
};

void mishaps_note(struct mishaps *mishaps, const char *path, const char *what, const char *why)
{
    if (mishaps->note_count++ < NOTES_MAX)
        strings_format(&mishaps->notes, "%s %s: %s", path, what, why);
}

void mishaps_fail(struct mishaps *mishaps, const char *path)
{
    if (!mishaps->failure_count++)
        error_format(&mishaps->error, errno, "cannot bring back %s", path);
}

void mishaps_refuse(struct mishaps *mishaps, const char *path, int64_t mtime_ns, const char *why)
{
    auto_free char *key = xformat("%jd", (intmax_t)mtime_ns);
    path_set_add(&mishaps->refused_mtimes, key);
    if (why)
        mishaps_note(mishaps, path, "was not brought back", why);
}

bool mishaps_has_refused(const struct mishaps *mishaps, int64_t mtime_ns)
{
    auto_free char *key = xformat("%jd", (intmax_t)mtime_ns);
    return path_set_has(&mishaps->refused_mtimes, key);
}

int mishaps_report(const struct mishaps *mishaps, struct strings *notes, struct error *err)
{
    strings_add_all(notes, &mishaps->notes);
    if (mishaps->note_count > NOTES_MAX)
        strings_format(notes, "and so on for %zu more files", mishaps->note_count - NOTES_MAX);
    if (!mishaps->failure_count)
        return 0;
    *err = mishaps->error;
    return mishaps->failure_count > 1
               ? error_hint(err, "%zu more files failed", mishaps->failure_count - 1)
               : -1;
}

void mishaps_clear(struct mishaps *mishaps)
{
    strings_clear(&mishaps->notes);
    path_set_clear(&mishaps->refused_mtimes);
}
