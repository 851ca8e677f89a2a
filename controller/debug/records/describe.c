/* A recorded job as text. */
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/debug/records/recorded.h"
#include "controller/results/evidence/render.h"
#include "proto/ending.h"
#include "proto/layers.h"

char *recorded_command(const Rrun__Record *record)
{
    auto_buffer struct buffer line = { 0 };
    for (size_t i = 0; i < record->start->n_arguments; i++) {
        buffer_add_text(&line, i ? " " : "");
        words_quote(&line, text_of(record->start->arguments[i]));
    }
    return xstrdup(buffer_text(&line));
}

char *exit_summary(const Rrun__Exit *exit)
{
    struct ending ending = ending_of(exit);
    if (ending.kind == ENDING_TIMED_OUT)
        return xstrdup("timed out");
    if (ending.kind == ENDING_OUT_OF_MEMORY)
        return xstrdup("ran out of memory");
    if (ending.signal)
        return xformat("died by %s", signal_name_of(ending.signal).text);
    return xformat("exited with %d", ending.code);
}

char *recorded_title(const struct recorded *job)
{
    auto_free char *end = exit_summary(job->record->exit);
    return xformat("job %s %s on %s%s%s at %s", job->job, end, job->host, *job->devices ? "/" : "",
                   job->devices, units_show_date((uint64_t)job->record->ended_s * 1000).text);
}

void recorded_render(const struct recorded *job, struct buffer *out)
{
    const Rrun__Record *record = job->record;
    auto_free char *title = recorded_title(job), *command = recorded_command(record);
    text_escape_string(out, title);
    buffer_add_text(out, "\ncommand: ");
    text_escape_string(out, command);
    buffer_add_text(out, "\nfolder: ");
    text_escape_string(out, text_of(record->start->cwd));
    if (message_image(record->start)) {
        buffer_add_text(out, "\nimage: ");
        text_escape_string(out, start_image_name(record->start));
    }
    buffer_add_text(out, "\n");
    evidence_render_all(record->exit, job->devices, out);
    evidence_render_fingerprint(record->fingerprint, record->exit, job->devices, out);
}
