#include "controller/program/ending.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "controller/model/exit_codes.h"
#include "controller/program/stdio.h"
#include "controller/results/evidence/render.h"
#include "proto/ending.h"

#include <fcntl.h>
#include <signal.h>

void say_fault(const char *fault_log, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    say("%s", text);
    if (!fault_log)
        return;
    /* One write, so that the lines of many calls do not mix. */
    auto_buffer struct buffer line = { 0 };
    text_escape(&line, text, strcspn(text, "\n"));
    buffer_add_text(&line, "\n");
    auto_close int fd = open(fault_log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || fd_write_all(fd, line.data, line.size) < 0)
        say("cannot write to %s: %s", fault_log, strerror(errno));
}

static void say_evidence(const struct outcome *outcome, bool was_killed)
{
    bool is_checked = own_outputs_share_a_pipe();
    auto_buffer struct buffer text = { 0 };
    evidence_render(outcome->exit, outcome->devices,
                    is_checked ? RECOVERED_WITHHOLD : RECOVERED_SHOW, &text);
    /* A program that simply exits with 1 must leave its streams as they would be here. */
    if (!text.size && !was_killed)
        return;
    auto_free char *repro =
        evidence_repro_line(outcome->exit, outcome->site->address, outcome->job);
    if (repro)
        buffer_format(&text, "to run it again: %s\n", repro);
    if (text.size)
        say("%s", string_trim(text.data));
}

static int report_run(const struct ending_settings *settings, const char *name,
                      const struct outcome *outcome)
{
    struct ending ending = ending_of(outcome->exit);
    bool timed_out = ending.kind == ENDING_TIMED_OUT;
    bool was_killed = timed_out || ending.kind == ENDING_OUT_OF_MEMORY;
    const char *cause = timed_out ? "timeout" : "oom";
    if (was_killed || outcome->reason)
        say_fault(settings->fault_log, "%s on %s: %s", name, outcome->site->host,
                  outcome->reason ? outcome->reason : cause);
    if (!settings->quiet && !ending_is_clean(ending))
        say_evidence(outcome, was_killed);
    if (was_killed)
        return timed_out ? EXIT_TIMED_OUT : PROGRAM_SIGNALLED + SIGKILL;
    return ending_is_exit(ending) ? ending.code : PROGRAM_SIGNALLED + ending.signal;
}

/* A program can exit with 0 and print that it skipped itself, perhaps for what a hint names. */
static void say_notes(const struct outcome *outcome, enum status status)
{
    auto_strings struct strings notes = { 0 };
    strings_add_all(&notes, outcome->notes);
    if (outcome->exit && status != STATUS_PASS)
        message_get_list(outcome->exit, hints, &notes);
    array_each(note, &notes)
        say("%s", *note);
}

int ending_report(const struct ending_settings *settings, const char *name,
                  const struct outcome *outcome, enum status status)
{
    if (!settings->quiet)
        say_notes(outcome, status);
    if (outcome->kind == OUTCOME_RAN)
        return report_run(settings, name, outcome);
    if (outcome->kind == OUTCOME_PIN_CONFLICT && settings->skips_pin_conflict) {
        say_fault(settings->fault_log, "skipped %s: %s", name, outcome->reason);
        return EXIT_CODE_SKIP;
    }
    bool is_its_own = outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    bool names_host = is_its_own && outcome->site;
    say_fault(settings->fault_log, "%s %s%s%s: %s",
              outcome->job ? "no verdict for" : "cannot start", name, names_host ? " on " : "",
              names_host ? outcome->site->host : "",
              outcome->reason ? outcome->reason : "the runner gave no reason");
    return !is_its_own                          ? EXIT_OWN_FAILURE
           : outcome->kind == OUTCOME_NOT_FOUND ? EXIT_NOT_FOUND
                                                : EXIT_CANNOT_EXECUTE;
}
