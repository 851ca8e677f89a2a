#include "controller/debug/hunt/failures.h"

#include "base/text.h"
#include "base/units.h"
#include "controller/results/evidence/render.h"

#include <stdlib.h>

enum {
    KINDS_MAX = 1000,
    KINDS_SHOWN_MAX = 10
};

void failures_add(struct failures *failures, const struct outcome *outcome, const char *reason)
{
    auto_free char *signature = evidence_signature(outcome->exit);
    const char *what = signature ? signature : reason;
    failures->disturbed += outcome->exit->disturbed != 0;
    array_each(kind, &failures->kinds) {
        if (string_is(kind->what, what)) {
            kind->count++;
            return;
        }
    }
    if (failures->kinds.count == KINDS_MAX)
        return;
    struct failure_kind kind = { arena_strdup(&failures->arena, what), 1 };
    example_offer(&kind.first, outcome, &failures->arena);
    array_push(&failures->kinds, kind);
}

void failures_render(const struct failures *failures, bool offers_diff, struct buffer *out)
{
    for (size_t i = 0; i < SMALLER(failures->kinds.count, KINDS_SHOWN_MAX); i++) {
        const struct failure_kind *kind = &failures->kinds.items[i];
        buffer_format(out, "%s: ", units_show_count(kind->count, "run").text);
        text_escape_string(out, kind->what);
        buffer_add_text(out, "\n");
        if (kind->first.repro)
            buffer_format(out, "  %s\n", kind->first.repro);
    }
    if (failures->kinds.count > KINDS_SHOWN_MAX)
        buffer_add_text(out, "and other kinds of failure\n");
    if (failures->disturbed)
        buffer_format(out,
                      "%u failed on a device that another job may have hung; --exclusive rules "
                      "that out\n",
                      failures->disturbed);
    if (offers_diff && failures->kinds.count)
        examples_add_diff("to compare a pass with a failure", failures->pass,
                          failures->kinds.items->first, out);
}

void failures_clear(struct failures *failures)
{
    free(failures->kinds.items);
    arena_clear(&failures->arena);
}
