#include "controller/suite/run/listing.h"

#include "controller/suite/run/single.h"

#include <stdlib.h>

enum {
    LISTING_MAX_BYTES = 256 * 1024 * 1024
};

struct case_listing {
    struct submission submission;
    struct trial *trial;
    struct batcher *batcher;
    bool may_run_whole;
    struct arena *kept;
    listing_handler *on_listed;
    void *context;
    struct buffer text;
    char *first_text; /* if set, the job is the control; see LISTING_NEEDS_CONTROL */
    bool too_long;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct case_listing *listing = context;
    const struct test *test = listing->submission.test;
    request_describe(trials_of(context)->settings.requests, test, listing->trial->cell->vary, ret,
                     arena);
    auto_strings struct strings words = { 0 };
    test->framework->listing_words(&words);
    if (listing->first_text)
        strings_add(&words, test->framework->control_word);
    request_add_words(ret, &words, arena);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    struct case_listing *listing = context;
    attempt_write(listing->submission.attempt, LOG_STDOUT, data, size);
    listing->too_long |= listing->text.size + size > LISTING_MAX_BYTES;
    if (listing->too_long) {
        buffer_clear(&listing->text);
        return (ssize_t)size;
    }
    /* A NUL that the program prints must not cut the listing short. */
    const char *printed = data;
    char *text = buffer_reserve(&listing->text, size);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(printed[i] ? printed[i] : ' ');
    buffer_commit(&listing->text, size);
    return (ssize_t)size;
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *streams)
{
    (void)job;
    struct case_listing *listing = context;
    buffer_clear(&listing->text);
    listing->too_long = false;
    streams->output.write = write_output;
    trials_on_job_began(context, site);
    batcher_on_listing_began(listing->batcher, listing->trial);
}

static bool on_fault(void *context, struct attempt *attempt, const struct outcome *outcome)
{
    struct case_listing *listing = context;
    batcher_on_listing_ended(listing->batcher, listing->trial, outcome);
    if (attempt) {
        trials_on_job_ended(context, false);
        trial_keep_lost_attempt(listing->trial, attempt, outcome);
    }
    return true;
}

/* Gives STATUS_PASS if the cases were taken, and else the source's verdict. */
static struct verdict hand_over(const struct case_listing *listing, const struct case_list *list,
                                bool is_listed, const Rrun__Exit *exit, struct verdict verdict)
{
    const struct test *source = listing->submission.test;
    const struct framework *framework = source->framework;
    struct results *results = listing->submission.attempts->results;
    if (listing->too_long)
        verdict = verdict_make(STATUS_FAIL, "it printed over %d MiB", LISTING_MAX_BYTES >> 20);
    else if (framework->prefix && !is_listed && verdict.status == STATUS_PASS)
        verdict = verdict_make(STATUS_FAIL, "it exited with 0 before it had listed them all");
    /* A main() of its own may reject the flag, or run its cases in spite of it. */
    if (verdict.status == STATUS_FAIL && !is_listed && !framework->prefix &&
        listing->may_run_whole && ending_is_exit(ending_of(exit)))
        results_say(results, "%s does not list its cases (%s), so it runs as one test",
                    source->name, verdict.reason);
    else if (verdict.status != STATUS_PASS)
        return verdict_make(verdict.status, "listing its cases: %s", verdict.reason);
    else if (!is_listed && !listing->may_run_whole)
        results_notice(results, "source",
                       "%s does not list its cases, so none of them is selected; to run it whole, "
                       "select it by its name",
                       source->name);
    array_each(notice, &list->notices)
        results_notice(results, "source", "%s", *notice);
    bool runs_whole = !is_listed || (!list->cases.count && framework->marks_are_usual_output);
    if (!runs_whole && !list->cases.count)
        results_notice(results, "source", "%s holds no test", source->name);
    struct error err;
    if (listing->on_listed(listing->context, source, listing->trial->cell, runs_whole ? NULL : list,
                           &err) < 0)
        return verdict_make(STATUS_NOT_RUN, "%s", err.text);
    return (struct verdict){ STATUS_PASS };
}

static void submit(struct case_listing *listing)
{
    auto_arena struct arena arena = { 0 };
    struct placement placement = trial_placement(listing->trial, &arena);
    /* It runs no case, and processes that hold GPU memory may be waiting for it. */
    placement.gpu_memory_bytes = 1;
    placement.gpu_millionths = 0;
    attempts_submit(&listing->submission, &placement, URGENT_MS);
}

static void clear_list(struct case_list *list)
{
    free(list->cases.items);
    strings_clear(&list->notices);
    arena_clear(&list->strings);
}

static bool runs_disabled(const struct case_listing *listing)
{
    const char *name = listing->submission.test->framework->run_disabled_variable;
    const char *value = name ? request_variable(trials_of(&listing->submission)->settings.requests,
                                                listing->trial->cell->vary, name)
                             : NULL;
    return value && !string_is(value, "0");
}

/* Gives false if the source is asked once more. */
static bool on_ran(struct case_listing *listing, struct attempt *attempt,
                   const struct outcome *outcome, struct verdict verdict)
{
    const struct test *source = listing->submission.test;
    const char *text = buffer_text(&listing->text), *first = listing->first_text;
    __attribute__((cleanup(clear_list))) struct case_list list = {
        source, first ? first : text, first ? text : NULL, runs_disabled(listing), listing->kept
    };
    enum listing_state found = source->framework->read_listing(&list);
    if (found == LISTING_NEEDS_CONTROL && verdict.status == STATUS_PASS && !listing->too_long) {
        listing->first_text = xstrdup(text);
        attempt_discard(attempt);
        submit(listing);
        return false;
    }
    /* A main() may take it for an error that the control's filter leaves no case. */
    struct ending ending = ending_of(outcome->exit);
    if (ending_is_exit(ending) &&
        (first || ending.code == list.exit_codes[0] || ending.code == list.exit_codes[1]))
        verdict.status = STATUS_PASS;
    verdict = hand_over(listing, &list, found == LISTING_SHOWN, outcome->exit, verdict);
    if (verdict.status == STATUS_PASS) {
        attempt_discard(attempt);
        trial_drop(listing->trial);
    } else {
        trial_ran(listing->trial, attempt, outcome, &verdict);
    }
    return true;
}

static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    struct case_listing *listing = context;
    struct trials *trials = trials_of(context);
    if (attempt)
        trials_on_job_ended(context, verdict->status == STATUS_TIMEOUT);
    batcher_on_listing_ended(listing->batcher, listing->trial, outcome);
    bool is_over = true;
    if (attempt && outcome->kind == OUTCOME_RAN)
        is_over = on_ran(listing, attempt, outcome, *verdict);
    else
        trial_did_not_run(listing->trial, attempt, outcome);
    if (is_over) {
        buffer_clear(&listing->text);
        free(listing->first_text);
        free(listing);
    }
    trials->settings.on_progress(trials->settings.context);
}

void listing_submit(struct trial *trial, struct batcher *batcher, bool may_run_whole,
                    struct arena *kept, listing_handler *on_listed, void *context)
{
    static const struct attempt_handlers handlers = { describe, NULL, on_running, on_fault,
                                                      on_done };
    struct case_listing *listing = xalloc(sizeof *listing);
    *listing = (struct case_listing){ trial->submission, trial,  batcher, may_run_whole, kept,
                                      on_listed,         context };
    listing->submission.handlers = &handlers;
    submit(listing);
}
