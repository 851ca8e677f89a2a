/* The end of a run's console output. */
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/formats.h"

#include <stdlib.h>

enum {
    IN_FULL_MAX = 100,
    LOG_BYTES = 8 * 1024,
    REASONS_MAX = 8
};

#define RED "\033[1;31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define PLAIN "\033[0m"

/* Tests that got no verdict of their own mostly share a few reasons. */
struct reasons {
    struct strings texts, first_tests;
    size_t counts[REASONS_MAX], others;
};

struct summary {
    const struct overview *overview;
    struct summary_style style;
    struct outlet *outlet;
    struct buffer text;
    size_t in_full, brief;
    struct reasons skipped, lost;
};

void summary_add_label(enum status status, bool colour, struct buffer *out)
{
    const char *start = status == STATUS_PASS                                ? GREEN
                        : status_is_failure(status) || status == STATUS_LOST ? RED
                                                                             : YELLOW;
    buffer_format(out, "%s%-7s%s ", colour ? start : "", describe_status(status).text,
                  colour ? PLAIN : "");
}

static void count_reason(struct reasons *reasons, const json_t *result)
{
    auto_free char *cause = event_cause(result), *title = event_title(result);
    size_t i = 0;
    while (i < reasons->texts.count && !string_is(reasons->texts.items[i], cause))
        i++;
    if (i == REASONS_MAX) {
        reasons->others++;
    } else if (!reasons->counts[i]++) {
        strings_add(&reasons->texts, cause);
        strings_add(&reasons->first_tests, title);
    }
}

static void add_reasons(struct summary *summary, enum status status, struct reasons *reasons)
{
    struct buffer *out = &summary->text;
    for (size_t i = 0; i < reasons->texts.count; i++) {
        const char *reason = reasons->texts.items[i];
        size_t size = strcspn(reason, "\n");
        summary_add_label(status, summary->style.colour, out);
        display_inline(out, "%s", reasons->first_tests.items[i]);
        if (reasons->counts[i] > 1)
            buffer_format(out, " and %zu more", reasons->counts[i] - 1);
        display_line(out, "%s%.*s", size ? ": " : "", (int)size, reason);
        display_quoted(out, "  | ", reason + size + (reason[size] != 0));
    }
    if (reasons->others) {
        summary_add_label(status, summary->style.colour, out);
        buffer_format(out, "%zu more, for other reasons\n", reasons->others);
    }
    strings_clear(&reasons->texts);
    strings_clear(&reasons->first_tests);
}

/* Both passes over the failures ask this in the same order, and so get the same answers. */
static bool is_shown_in_full(struct summary *summary, const json_t *result)
{
    if (!event_fails(result))
        return false;
    struct crash_group *group = overview_crash_of(summary->overview, result);
    bool is_more_of_the_same = group && group->shown++ >= CRASH_GROUP_NAMED;
    return summary->style.whole || (!is_more_of_the_same && summary->in_full++ < IN_FULL_MAX);
}

static void each_result(struct summary *summary, event_visitor *visit)
{
    summary->in_full = 0;
    array_each(group, &summary->overview->crashes)
        (*group)->shown = 0;
    overview_each(summary->overview, false, visit, summary);
}

static void add_in_full(void *context, const json_t *result)
{
    struct summary *summary = context;
    enum status status = event_status(result);
    if (status == STATUS_SKIP || status == STATUS_LOST)
        count_reason(status == STATUS_SKIP ? &summary->skipped : &summary->lost, result);
    if (!is_shown_in_full(summary, result)) {
        summary->brief += status_had_failure(status);
        return;
    }
    auto_free char *title = event_title(result);
    buffer_add_text(&summary->text, "\n--- ");
    summary_add_label(status, summary->style.colour, &summary->text);
    display_line(&summary->text, "%s", title);
    describe_attempts(summary->overview->run, result, LOG_BYTES, &summary->text);
    outlet_take(summary->outlet, &summary->text);
}

static void add_briefly(void *context, const json_t *result)
{
    struct summary *summary = context;
    enum status status = event_status(result);
    if (is_shown_in_full(summary, result) || !status_had_failure(status))
        return;
    /* Of a flaky test, it is the failure that is worth running again. */
    const json_t *failure = result;
    for (size_t i = 0; status == STATUS_FLAKY && event_attempt(result, i); i++)
        if (status_is_failure(event_status(event_attempt(result, i))))
            failure = event_attempt(result, i);
    summary_add_label(status, summary->style.colour, &summary->text);
    describe_briefly(result, &summary->text);
    const char *repro = event_text(failure, "repro");
    display_line(&summary->text, "%s%s", *repro ? "; repro: " : "", repro);
    outlet_take(summary->outlet, &summary->text);
}

static void add_crash_groups(const struct overview *overview, struct buffer *out)
{
    array_each(each, &overview->crashes) {
        const struct crash_group *group = *each;
        if (group->count < 2)
            break;
        auto_free char *tests = strings_join(&group->first_tests, ", ");
        auto_free char *places = strings_join(&group->first_places, ", ");
        buffer_add_text(out, "\n");
        display_line(out, "%zu tests crashed alike: %s", group->count, group->signature);
        display_line(out, "  tests: %s%s", tests, group->count > CRASH_GROUP_NAMED ? ", ..." : "");
        display_line(out, "  on: %s%s", places,
                     group->first_places.count > CRASH_GROUP_NAMED ? ", ..." : "");
    }
}

static void add_notices(const struct summary *summary, struct buffer *out)
{
    const struct strings *notices = &summary->overview->notices;
    if (notices->count)
        buffer_add_text(out, "\n");
    for (size_t i = 0; i < notices->count; i++)
        display_quoted(out, summary->style.colour ? YELLOW "!!" PLAIN " " : "!! ",
                       notices->items[i]);
}

void summary_write(const struct overview *overview, struct summary_style style,
                   struct outlet *outlet)
{
    struct summary summary = { .overview = overview, .style = style, .outlet = outlet };
    struct buffer *out = &summary.text;
    if (overview->total > overview->counts[STATUS_PASS])
        each_result(&summary, add_in_full);
    if (summary.brief || summary.skipped.texts.count || summary.lost.texts.count)
        buffer_add_text(out, "\n");
    if (summary.brief)
        each_result(&summary, add_briefly);
    add_reasons(&summary, STATUS_SKIP, &summary.skipped);
    add_reasons(&summary, STATUS_LOST, &summary.lost);
    add_crash_groups(overview, out);
    add_notices(&summary, out);
    if (overview->explanations.list)
        buffer_add_text(out, "\nWhy they failed:\n");
    explanations_add_text(&overview->explanations, out);

    buffer_add_text(out, "\n");
    if (overview->run->folder)
        display_line(out, "Stored in %s", overview->run->folder);
    auto_free char *verdict = overview_verdict(overview);
    const char *colour = overview_exit_code(overview)     ? RED
                         : overview_ran_nothing(overview) ? YELLOW
                                                          : GREEN;
    buffer_format(out, "%s%s%s\n", style.colour ? colour : "", verdict, style.colour ? PLAIN : "");
    outlet_take(outlet, out);
    buffer_clear(out);
}
