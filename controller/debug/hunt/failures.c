#include "controller/debug/hunt/failures.h"

#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/results/evidence/render.h"

#include <stdlib.h>

enum {
    KINDS_MAX = 1000,
    KINDS_SHOWN_MAX = 10
};

static const char *keep_job(struct failures *failures, const struct outcome *outcome)
{
    return arena_format(&failures->arena, "%s@%s", outcome->job, outcome->site->address);
}

void failures_add(struct failures *failures, const struct outcome *outcome, const char *reason)
{
    auto_free char *signature = evidence_signature(outcome->exit);
    const char *what = signature ? signature : reason;
    array_each(kind, &failures->kinds) {
        if (string_is(kind->what, what)) {
            kind->count++;
            return;
        }
    }
    if (failures->kinds.count == KINDS_MAX)
        return;
    auto_free char *repro =
        evidence_repro_line(outcome->exit, outcome->site->address, outcome->job);
    struct failure_kind kind = { arena_strdup(&failures->arena, what), 1 };
    if (repro) {
        kind.job = keep_job(failures, outcome);
        kind.repro = arena_strdup(&failures->arena, repro);
    }
    array_push(&failures->kinds, kind);
}

void failures_add_pass(struct failures *failures, const struct outcome *outcome)
{
    if (!failures->passing_job && outcome->exit->evidence && outcome->exit->evidence->recorded)
        failures->passing_job = keep_job(failures, outcome);
}

void failures_render(const struct failures *failures, bool offers_diff, struct buffer *out)
{
    for (size_t i = 0; i < SMALLER(failures->kinds.count, KINDS_SHOWN_MAX); i++) {
        const struct failure_kind *kind = &failures->kinds.items[i];
        buffer_format(out, "%s: ", units_show_count(kind->count, "run").text);
        text_escape_string(out, kind->what);
        buffer_format(out, "\n%s%s%s", kind->repro ? "  " : "", kind->repro ? kind->repro : "",
                      kind->repro ? "\n" : "");
    }
    if (failures->kinds.count > KINDS_SHOWN_MAX)
        buffer_add_text(out, "and other kinds of failure\n");
    if (!offers_diff || !failures->passing_job || !failures->kinds.count ||
        !failures->kinds.items->job)
        return;
    auto_buffer struct buffer line = { 0 };
    buffer_add_text(&line, "rrun diff ");
    words_quote(&line, failures->passing_job);
    buffer_add_text(&line, " ");
    words_quote(&line, failures->kinds.items->job);
    buffer_add_text(out, "to compare a pass with a failure:\n  ");
    text_escape_string(out, buffer_text(&line));
    buffer_add_text(out, "\n");
}

void failures_clear(struct failures *failures)
{
    free(failures->kinds.items);
    arena_clear(&failures->arena);
}
