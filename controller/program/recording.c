#include "controller/program/recording.h"

#include "base/words.h"
#include "controller/program/ending.h"

#include <stdlib.h>

int recording_open(struct recording *recording, const struct call *call, const char *const *words,
                   struct error *err)
{
    const struct results_options *wanted = &call->options.results;
    if (!wanted->json && !wanted->junit && !wanted->html && !wanted->run_name)
        return 0;
    auto_buffer struct buffer line = { 0 };
    for (; *words; words++) {
        buffer_add_text(&line, line.size ? " " : "");
        words_quote(&line, *words);
    }
    struct results_setup setup = { .options = wanted,
                                   .folder = call->state_dir,
                                   .title = buffer_text(&line),
                                   .console = CONSOLE_SILENT,
                                   .secrets = &call->options.secrets,
                                   .quiet = call->options.quiet };
    if (!(recording->results = results_open(&setup, err)))
        return -1;
    recording->test = xstrdup(buffer_text(&line));
    results_set_total(recording->results, 1);
    return 0;
}

bool recording_takes_stdout(const struct call *call)
{
    const struct results_options *wanted = &call->options.results;
    return string_is(wanted->json, "-") || string_is(wanted->junit, "-") ||
           string_is(wanted->html, "-");
}

static struct logbook *current_attempt(struct recording *recording)
{
    if (!recording->current)
        recording->current = results_new_logbook(recording->results, recording->test);
    return recording->current;
}

void recording_add_output(struct recording *recording, enum log_stream stream, const void *data,
                          size_t size)
{
    if (recording->results)
        logbook_write(current_attempt(recording), stream, data, size);
}

void recording_end_attempt(struct recording *recording, const struct outcome *outcome)
{
    if (!recording->results)
        return;
    const struct site *site = outcome->site;
    struct logbook_end end = { .status = ending_status(outcome),
                               .reason = outcome->reason,
                               .job = outcome->job,
                               .host = site ? site->host : NULL,
                               .address = site ? site->address : NULL,
                               .hello = site ? site->hello : NULL,
                               .device = outcome->devices,
                               .exit = outcome->exit,
                               .notes = outcome->notes };
    logbook_end(current_attempt(recording), &end);
    array_push(&recording->attempts, recording->current);
    recording->current = NULL;
    recording->status = end.status;
}

bool recording_close(struct recording *recording)
{
    bool written = true;
    if (recording->attempts.count) {
        results_add(recording->results,
                    &(struct result){ .test = recording->test, .status = recording->status },
                    recording->attempts);
        written = results_close(recording->results) != EXIT_OWN_FAILURE ||
                  recording->status == STATUS_LOST;
    } else if (recording->results) {
        results_cancel(recording->results);
    }
    free(recording->test);
    return written;
}
