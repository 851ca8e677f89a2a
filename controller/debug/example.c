#include "controller/debug/example.h"

#include "base/text.h"
#include "base/words.h"
#include "controller/results/evidence/render.h"

#include <stdlib.h>

void example_offer(struct example *example, const struct outcome *outcome, struct arena *arena)
{
    if (example->job || outcome->kind != OUTCOME_RAN)
        return;
    const char *address = outcome->site->address;
    auto_free char *repro = evidence_repro_line(outcome->exit, address, outcome->job);
    if (repro)
        *example = (struct example){ arena_format(arena, "%s@%s", outcome->job, address),
                                     arena_strdup(arena, repro) };
}

void examples_add_diff(const char *title, struct example passed, struct example failed,
                       struct buffer *out)
{
    if (!passed.job || !failed.job)
        return;
    auto_buffer struct buffer jobs = { 0 };
    words_quote(&jobs, passed.job);
    buffer_add_text(&jobs, " ");
    words_quote(&jobs, failed.job);
    buffer_format(out, "%s:\n  rrun diff ", title);
    text_escape_string(out, buffer_text(&jobs));
    buffer_add_text(out, "\n");
}
