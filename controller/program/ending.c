#include "controller/program/ending.h"

#include "base/log.h"
#include "controller/program/stdio.h"
#include "controller/results/evidence/render.h"
#include "proto/ending.h"

#include <sys/wait.h>

enum status ending_status(const struct outcome *outcome)
{
    if (outcome->kind == OUTCOME_LOST || outcome->kind == OUTCOME_CANCELLED)
        return STATUS_LOST;
    if (outcome->kind != OUTCOME_RAN)
        return STATUS_NOT_RUN;
    int status = (int)outcome->exit->wait_status;
    if (outcome->exit->outcome != RRUN__EXIT__OUTCOME__ENDED)
        return outcome->exit->outcome == RRUN__EXIT__OUTCOME__TIMEOUT ? STATUS_TIMEOUT : STATUS_OOM;
    if (WIFSIGNALED(status))
        return STATUS_CRASH;
    return WEXITSTATUS(status) == 0                ? STATUS_PASS
           : WEXITSTATUS(status) == EXIT_CODE_SKIP ? STATUS_SKIP
                                                   : STATUS_FAIL;
}

static void say_evidence(const struct outcome *outcome, enum status status)
{
    bool is_checked = own_outputs_share_a_pipe();
    auto_buffer struct buffer text = { 0 };
    evidence_render(outcome->exit, outcome->devices,
                    is_checked ? RECOVERED_WITHHOLD : RECOVERED_SHOW, &text);
    /* A program that simply exits with 1 must leave its streams as they would be here. */
    if (!text.size && (status == STATUS_FAIL || status == STATUS_CRASH))
        return;
    auto_free char *repro =
        evidence_repro_line(outcome->exit, outcome->site->address, outcome->job);
    if (repro)
        buffer_format(&text, "to run it again: %s\n", repro);
    if (text.size)
        say("%s", string_trim(text.data));
}

static int report_run(const struct call *call, const char *name, const struct outcome *outcome)
{
    enum status status = ending_status(outcome);
    if (status == STATUS_TIMEOUT || status == STATUS_OOM || outcome->reason)
        call_say_fault(call, "%s on %s: %s", name, outcome->site->host,
                       outcome->reason ? outcome->reason : status_name(status));
    if (!call->options.quiet && status_is_failure(status))
        say_evidence(outcome, status);
    int wait_status = (int)outcome->exit->wait_status;
    if (status == STATUS_TIMEOUT)
        return EXIT_TIMED_OUT;
    if (status == STATUS_OOM)
        return PROGRAM_SIGNALLED + SIGKILL;
    return WIFSIGNALED(wait_status) ? PROGRAM_SIGNALLED + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

int ending_report(const struct call *call, const char *name, const struct outcome *outcome)
{
    array_each(note, outcome->notes)
        if (!call->options.quiet)
            say("%s", *note);
    if (outcome->kind == OUTCOME_RAN)
        return report_run(call, name, outcome);
    if (outcome->kind == OUTCOME_PIN_CONFLICT &&
        call->options.on_pin_conflict == ON_CONFLICT_SKIP) {
        call_say_fault(call, "skipped %s: %s", name, outcome->reason);
        return EXIT_CODE_SKIP;
    }
    bool is_its_own = outcome->kind == OUTCOME_NOT_FOUND || outcome->kind == OUTCOME_NOT_EXECUTABLE;
    bool names_host = is_its_own && outcome->site;
    call_say_fault(call, "%s %s%s%s: %s", outcome->job ? "no verdict for" : "cannot start", name,
                   names_host ? " on " : "", names_host ? outcome->site->host : "",
                   outcome->reason ? outcome->reason : "the runner gave no reason");
    return !is_its_own                          ? EXIT_OWN_FAILURE
           : outcome->kind == OUTCOME_NOT_FOUND ? EXIT_NOT_FOUND
                                                : EXIT_CANNOT_EXECUTE;
}
