#include "controller/dispatch/retry.h"

#include "proto/ending.h"

enum {
    USUAL_FAULTS_MAX = 5,
    /* Calls that run at once and rewrite one file often change it under each other. */
    FREE_INPUT_CHANGES = 30,
    LINKS_LOST_MAX = 2
};

static enum job_end classify_unstarted(const struct job_report *report, struct fit fit_now)
{
    switch (report->outcome.exit->outcome) {
    case RRUN__EXIT__OUTCOME__NOT_FOUND:
        return END_NOT_FOUND;
    case RRUN__EXIT__OUTCOME__NOT_EXECUTABLE:
        return END_NOT_EXECUTABLE;
    case RRUN__EXIT__OUTCOME__REFUSED:
        return END_REFUSED;
    case RRUN__EXIT__OUTCOME__PIN_CONFLICT:
        return END_PIN_CONFLICT;
    case RRUN__EXIT__OUTCOME__UNAVAILABLE:
        /* If the runner has announced no outage, the task would only get the same answer again. */
        return fit_now.kind != FIT_NOW || fit_now.devices != report->fit.devices ? END_HANDED_BACK
                                                                                 : END_RUNNER_FAULT;
    default:
        return END_RUNNER_FAULT;
    }
}

enum job_end retry_classify(const struct job_report *report, bool is_cancelled, struct fit fit_now)
{
    const Rrun__Exit *exit = report->outcome.exit;
    bool ran = report->state == JOB_RUNNING;
    if (is_cancelled && !exit)
        return END_CANCELLED;
    if (report->is_void || !exit)
        return report->link_was_lost ? END_LINK_LOST : END_VOID;
    if (exit->outcome == RRUN__EXIT__OUTCOME__INPUT_CHANGED)
        return END_INPUT_CHANGED;
    if (exit->outcome == RRUN__EXIT__OUTCOME__CANCELLED)
        return is_cancelled                   ? END_CANCELLED
               : !ran && report->was_recalled ? END_HANDED_BACK
                                              : END_CANCELLED_THERE;
    if (!ran)
        return classify_unstarted(report, fit_now);
    if (exit->outcome == RRUN__EXIT__OUTCOME__REFUSED)
        return END_UNSERVED;
    return ending_of(exit).kind == ENDING_NO_VERDICT ? END_RUNNER_FAULT : END_RAN;
}

enum retry_limit retry_count_fault(struct setbacks *setbacks, const struct job_report *report,
                                   bool fails_anyway, unsigned faults_max)
{
    const Rrun__Exit *exit = report->outcome.exit;
    if (exit && exit->outcome == RRUN__EXIT__OUTCOME__INPUT_CHANGED &&
        report->state < JOB_RUNNING && setbacks->input_changes < FREE_INPUT_CHANGES) {
        setbacks->input_changes++;
        return LIMIT_NONE;
    }
    if (report->link_was_lost && report->state >= JOB_STARTING)
        setbacks->links_lost++;
    if (faults_max || !fails_anyway)
        setbacks->faults++;
    if (setbacks->links_lost >= LINKS_LOST_MAX)
        return LIMIT_LINKS_LOST;
    return setbacks->faults >= (faults_max ? faults_max : USUAL_FAULTS_MAX) ? LIMIT_FAULTS
                                                                            : LIMIT_NONE;
}
