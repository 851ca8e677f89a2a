/* A recorded job as text. */
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/debug/records/recorded.h"
#include "controller/model/status.h"
#include "controller/results/evidence/render.h"
#include "proto/ending.h"
#include "proto/layers.h"

enum {
    COMPANY_SHOWN_MAX = 20
};

char *recorded_command(const Rrun__Record *record)
{
    auto_buffer struct buffer line = { 0 };
    for (size_t i = 0; i < record->start->n_arguments; i++) {
        buffer_add_text(&line, i ? " " : "");
        words_quote(&line, text_of(record->start->arguments[i]));
    }
    return xstrdup(buffer_text(&line));
}

char *recorded_name(const Rrun__Record *record)
{
    const Rrun__Start *start = record->start;
    return start->in_suite && start->name.len ? xstrdup(text_of(start->name))
                                              : recorded_command(record);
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

static double seconds(int64_t ms)
{
    return (double)ms / 1e3;
}

static void add_neighbours(const Rrun__Record *record, struct buffer *out)
{
    if (record->n_neighbours)
        buffer_format(out, "beside it on the %s:\n", record->n_devices ? "device" : "host");
    for (size_t i = 0; i < SMALLER(record->n_neighbours, COMPANY_SHOWN_MAX); i++) {
        const Rrun__Neighbour *other = record->neighbours[i];
        auto_free char *line = xformat(
            "  %s from %.3f s to %.3f s: %s", text_of(other->job), seconds(other->from_ms),
            seconds(other->to_ms), other->name.len ? text_of(other->name) : "a job with a secret");
        text_escape_string(out, line);
        buffer_add_text(out, "\n");
    }
    if (record->n_neighbours > COMPANY_SHOWN_MAX)
        buffer_format(out, "  and %zu earlier ones\n", record->n_neighbours - COMPANY_SHOWN_MAX);
}

/* Of a long list, it shows the failures and the cases just before each. */
static void add_cases(const Rrun__Record *record, struct buffer *out)
{
    if (record->n_cases)
        buffer_add_text(out, "cases in its process:\n");
    size_t failure = 0, left_out = 0;
    for (size_t i = 0; i < record->n_cases; i++) {
        while (failure < record->n_cases &&
               (failure < i ||
                !status_is_failure(status_from_name(text_of(record->cases[failure]->status)))))
            failure++;
        if (failure > i + COMPANY_SHOWN_MAX) {
            left_out++;
            continue;
        }
        if (left_out)
            buffer_format(out, "  %zu that did not fail\n", left_out);
        left_out = 0;
        const Rrun__Case *each = record->cases[i];
        auto_free char *line = xformat("  %s from %.3f s to %.3f s: %s", text_of(each->status),
                                       seconds((int64_t)each->from_ms),
                                       seconds((int64_t)each->to_ms), text_of(each->test));
        text_escape_string(out, line);
        buffer_add_text(out, "\n");
    }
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
    add_neighbours(record, out);
    add_cases(record, out);
    evidence_render_all(record->exit, job->devices, out);
    evidence_render_fingerprint(record->fingerprint, record->exit, job->devices, out);
}
