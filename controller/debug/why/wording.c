#include "controller/debug/why/wording.h"

#include "base/units.h"
#include "base/words.h"
#include "controller/results/formats/display.h"

#include <stdlib.h>
#include <time.h>

enum {
    COMMIT_SHOWN_CHARS = 7,
    NAMES_SHOWN_MAX = 4
};

struct wording {
    const struct dossier *dossier;
    const struct explanation *explanation;
    struct strings culprits, lines;
    struct arena arena;
};

static const char *show_counts(struct wording *wording, struct counts counts)
{
    const char *plain = arena_format(&wording->arena, "%u of %u", counts.failures, counts.runs);
    return counts.others ? arena_format(&wording->arena, "%s (and %u failed in another way)", plain,
                                        counts.others)
                         : plain;
}

/* "a, b and c" */
static const char *show_list(struct wording *wording, const struct strings *list, size_t most)
{
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < SMALLER(list->count, most); i++)
        buffer_format(&text, "%s%s",
                      !i                     ? ""
                      : i + 1 == list->count ? " and "
                                             : ", ",
                      list->items[i]);
    if (list->count > most)
        buffer_format(&text, " and %zu more", list->count - most);
    return arena_strdup(&wording->arena, buffer_text(&text));
}

static const char *show_place(struct wording *wording, struct experiment experiment)
{
    struct placement place = dossier_place(wording->dossier, experiment);
    return place.device ? arena_format(&wording->arena, "%s/%s", place.host, place.device)
                        : place.host;
}

static const char *show_home(struct wording *wording)
{
    return show_place(wording, (struct experiment){ EXPERIMENT_ALONE });
}

/* "on Tuesday 29 December at 4be1c07" */
static const char *show_last_pass(struct wording *wording)
{
    const json_t *pass = wording->dossier->last_pass;
    double started_s = event_number(pass, "started");
    time_t started = started_s > 0 && started_s < (double)UINT32_MAX ? (time_t)started_s : 0;
    struct tm parts;
    char day[64];
    (void)strftime(day, sizeof day, "%A %-d %B", localtime_r(&started, &parts));
    const char *commit = event_text(pass, "commit");
    return arena_format(&wording->arena, "on %s%s%.*s", day, *commit ? " at " : "",
                        COMMIT_SHOWN_CHARS, commit);
}

/* What a page is summed up under, or NULL if it says nothing by itself. */
static const char *heading_of(struct wording *wording, struct experiment experiment)
{
    const struct inquiry_facts *facts = &wording->dossier->facts;
    struct arena *arena = &wording->arena;
    switch (experiment.kind) {
    case EXPERIMENT_ALONE:
        return arena_format(arena, "alone on %s", show_place(wording, experiment));
    case EXPERIMENT_BESIDE:
        return facts->neighbour_count > 1
                   ? arena_format(arena, "beside some of its %zu neighbours",
                                  facts->neighbour_count)
                   : arena_format(arena, "beside %s",
                                  wording->dossier->company.list.items->part.test->name);
    case EXPERIMENT_AFTER:
        return "after cases that came before it";
    case EXPERIMENT_COLD:
        return "with a cold kernel cache";
    case EXPERIMENT_ELSEWHERE:
        return arena_format(arena, "on %s", show_place(wording, experiment));
    case EXPERIMENT_CHECKED:
        return NULL;
    case EXPERIMENT_MIXED:
        break;
    }
    return experiment.index == PASS_LAST && !experiment_count_taken(experiment)
               ? arena_format(arena, "as it was when it passed %s", show_last_pass(wording))
               : NULL;
}

/* "2 of 9 alone on a/gpu0, 1 of 4 on b/gpu0", or "" with no runs. Adds a line for each trouble. */
static const char *show_all_runs(struct wording *wording, struct strings *troubles)
{
    const struct notebook *notebook = &wording->dossier->notebook;
    auto_strings struct strings headings = { 0 }, parts = { 0 };
    struct counts *sums = arena_new(&wording->arena, struct counts, notebook->pages.count);
    array_each(page, &notebook->pages) {
        const char *heading = heading_of(wording, (*page)->experiment);
        if (!heading)
            continue;
        size_t place = 0;
        while (place < headings.count && !string_is(headings.items[place], heading))
            place++;
        strings_add_new(&headings, heading);
        counts_add(&sums[place], page_count(*page, UINT32_MAX));
        if ((*page)->trouble && !(*page)->experiment.twin)
            strings_add_new(troubles, arena_format(&wording->arena, "gave up %s: %s", heading,
                                                   (*page)->trouble));
    }
    for (size_t i = 0; i < headings.count; i++)
        if (sums[i].runs)
            strings_format(&parts, "%s %s", show_counts(wording, sums[i]), headings.items[i]);
    auto_free char *joined = strings_join(&parts, ", ");
    return arena_strdup(&wording->arena, joined);
}

char *wording_show_runs(const struct dossier *dossier)
{
    struct wording wording = { dossier };
    auto_strings struct strings troubles = { 0 };
    auto_buffer struct buffer line = { 0 };
    display_inline(&line, "%s has failed %s", dossier->target->test,
                   show_all_runs(&wording, &troubles));
    arena_clear(&wording.arena);
    return xstrdup(buffer_text(&line));
}

/* Only a suite reads rules. */
static bool can_be_kept_apart(const struct wording *wording)
{
    const struct dossier *dossier = wording->dossier;
    struct experiment culprits = wording->explanation->culprits;
    bool all_in_suites = dossier->failure.record->start->in_suite;
    for (size_t i = 0; i < culprits.count && culprits.kind == EXPERIMENT_BESIDE; i++)
        all_in_suites &= !culprits.taken[i] || dossier->company.list.items[i].was_in_suite;
    return all_in_suites;
}

static void add_apart_rule(struct wording *wording)
{
    if (!can_be_kept_apart(wording)) {
        strings_add(&wording->lines, "to keep them apart, run it with --exclusive");
        return;
    }
    auto_buffer struct buffer rule = { 0 };
    words_quote(&rule, wording->dossier->target->test);
    buffer_add_text(&rule, " ");
    /* The failure needs all of them, so one is enough to keep away. */
    words_quote(&rule, wording->culprits.items[0]);
    strings_format(&wording->lines, "to keep them apart:  apart %s", buffer_text(&rule));
}

static void word_company(struct wording *wording)
{
    const struct dossier *dossier = wording->dossier;
    const struct explanation *found = wording->explanation;
    bool is_order = found->finding == WHY_ORDER;
    for (size_t i = 0; i < found->culprits.count; i++)
        if (found->culprits.taken[i])
            strings_add(&wording->culprits, is_order
                                                ? dossier->cases.items[i].test->name
                                                : dossier->company.list.items[i].part.test->name);
    size_t count = wording->culprits.count;
    bool has_device = dossier->failure.record->n_devices;
    strings_format(&wording->lines, "fails %s %s %s: %s, against %s %s",
                   is_order ? "after" : "beside",
                   count      ? show_list(wording, &wording->culprits, SIZE_MAX)
                   : is_order ? "the cases before it"
                              : "its neighbours",
                   is_order     ? "in one process"
                   : has_device ? "on one GPU"
                                : "on one host",
                   show_counts(wording, found->with), show_counts(wording, found->without),
                   count > 1 ? "with one of them left out" : "alone");
    if (count)
        add_apart_rule(wording);
    else
        strings_add(&wording->lines, "the runs did not show which of them it needs");
}

static void word_device(struct wording *wording)
{
    const struct explanation *found = wording->explanation;
    const char *with = show_counts(wording, found->with),
               *without = show_counts(wording, found->without);
    if (found->control.kind == EXPERIMENT_COLD) {
        strings_add(&wording->culprits, "kernel cache");
        strings_format(
            &wording->lines,
            "fails with the kernels that %s has kept: %s, against %s with a cold kernel cache",
            wording->dossier->target->host, with, without);
        strings_add(&wording->lines, "leave --jit-cache out until the runner's cache is cleared");
        return;
    }
    strings_format(&wording->lines, "fails on %s: %s, against %s on %s", show_home(wording), with,
                   without, show_place(wording, found->control));
    const struct job_pair *pair = wording->dossier->pairs[PASS_AT_PLACE + found->control.index];
    auto_strings struct strings needed = { 0 }, others = { 0 }, unproven = { 0 };
    if (!pair)
        return;
    size_t differences = factors_count_certain(&pair->factors, found->culprits.taken);
    if (found->culprits.count)
        pair_name_culprits(pair, found->culprits.taken, &wording->culprits, &needed);
    bool needs_runner = strings_contain(&needed, show_home(wording));
    if (needed.count && differences > 1)
        strings_format(&wording->lines, "of %zu differences, it needs only %s", differences,
                       show_list(wording, &needed, SIZE_MAX));
    if (needs_runner || !needed.count)
        pair_name_runners(pair, needs_runner ? &wording->culprits : &unproven, &others);
    if (others.count)
        strings_format(&wording->lines, "%s differs in %s", show_home(wording),
                       show_list(wording, &others, NAMES_SHOWN_MAX));
    else if (needs_runner)
        strings_add(&wording->lines, "nothing else that rrun looks at differs between the two");
}

static void word_change(struct wording *wording)
{
    const struct explanation *found = wording->explanation;
    const struct job_pair *pair = wording->dossier->pairs[PASS_LAST];
    const char *with = show_counts(wording, found->with),
               *without = show_counts(wording, found->without);
    size_t changes = LARGER(factors_count_certain(&pair->factors, found->culprits.taken), 1);
    auto_strings struct strings needed = { 0 };
    if (!found->culprits.count) {
        strings_format(&wording->lines,
                       "passed %s; the runs did not show which of %s since it needs",
                       show_last_pass(wording), units_show_count(changes, "change").text);
        strings_format(&wording->lines, "fails %s now, against %s as it was", with, without);
        return;
    }
    pair_name_culprits(pair, found->culprits.taken, &wording->culprits, &needed);
    const char *list = show_list(wording, &needed, SIZE_MAX);
    if (changes > 1)
        strings_format(&wording->lines, "passed %s; of %zu changes since, it needs only %s",
                       show_last_pass(wording), changes, list);
    else
        strings_format(&wording->lines, "passed %s; the one change since is %s",
                       show_last_pass(wording), list);
    strings_format(&wording->lines, "fails %s with %s, against %s %s", with,
                   needed.count > 1 ? "these" : "that", without,
                   needed.count > 1 ? "with one of them left out" : "without");
}

/* Such a change cannot be taken back, and so cannot be tried. */
static void mention_changed_runner(struct wording *wording)
{
    const struct job_pair *pair = wording->dossier->pairs[PASS_LAST];
    auto_strings struct strings names = { 0 }, phrases = { 0 };
    if (pair && string_is(pair->sides[0].host, pair->sides[1].host))
        pair_name_runners(pair, &names, &phrases);
    if (phrases.count)
        strings_format(&wording->lines, "since it passed %s, the runner has changed in %s",
                       show_last_pass(wording), show_list(wording, &phrases, NAMES_SHOWN_MAX));
    else if (pair && !factors_count_certain(&pair->factors, NULL))
        strings_format(&wording->lines, "nothing that can be tried has changed since it passed %s",
                       show_last_pass(wording));
}

static void word_no_cause(struct wording *wording, const char *stop)
{
    const struct dossier *dossier = wording->dossier;
    enum why_finding finding = wording->explanation->finding;
    auto_strings struct strings troubles = { 0 };
    const char *runs = show_all_runs(wording, &troubles);
    if (finding == WHY_FLAKY)
        strings_format(&wording->lines, "fails now and then, and no cause was found: %s", runs);
    else if (finding == WHY_ALWAYS)
        strings_format(&wording->lines, "fails wherever it was tried: %s", runs);
    else if (stop)
        strings_format(&wording->lines, "not explained, as %s%s%s", stop,
                       *runs ? "; so far it failed " : "", runs);
    else if (dossier->trouble)
        strings_format(&wording->lines, "could not be run again: %s", dossier->trouble);
    else
        strings_format(&wording->lines, "%s%s",
                       *runs ? "would not fail like that again: " : "could not be run again", runs);
    if (finding == WHY_ALWAYS && !dossier->target->live &&
        (dossier->facts.neighbour_count || dossier->facts.earlier_count))
        strings_add(&wording->lines, "its record has no file that the failure never got to; if it "
                                     "needs one, use 'rrun test --why'");
    mention_changed_runner(wording);
    strings_add_all(&wording->lines, &troubles);
    strings_add_all(&wording->lines, &dossier->notes);
}

static void word_complaint(struct wording *wording, enum checker checker,
                           const struct complaint *complaint)
{
    auto_buffer struct buffer text = { 0 };
    buffer_format(&text, "%s finds: %s", checker_name(checker),
                  complaint->error ? complaint->error : complaint->rule);
    if (complaint->detail)
        buffer_format(&text, "; %s", complaint->detail);
    if (complaint->error && complaint->rule)
        buffer_format(&text, " (%s)", complaint->rule);
    strings_add(&wording->lines, buffer_text(&text));
    if (!complaint->kernel)
        return;
    const char *place = arena_format(
        &wording->arena, checker == CHECKER_VULKAN ? "in the %s shader" : "in the kernel %s",
        complaint->kernel);
    if (complaint->file)
        strings_format(&wording->lines, "%s, at %s:%s", place, complaint->file, complaint->line);
    else
        strings_format(&wording->lines, "%s; %s", place, checker_line_remedy(checker));
}

static json_t *complaint_field(enum checker checker, const struct complaint *complaint)
{
    json_t *field = json_object();
    event_set_text(field, "checker", checker_name(checker));
    event_set_text(field, "error", complaint->error);
    event_set_text(field, "rule", complaint->rule);
    event_set_text(field, "detail", complaint->detail);
    event_set_text(field, "kernel", complaint->kernel);
    event_set_text(field, "file", complaint->file);
    json_object_set_new(field, "line",
                        complaint->line ? json_integer(strtoll(complaint->line, NULL, 10))
                                        : json_null());
    return field;
}

/* Gives the complaints. */
static json_t *word_checkers(struct wording *wording)
{
    const struct dossier *dossier = wording->dossier;
    json_t *complaints = json_array();
    for (enum checker checker = 0; checker < CHECKER_COUNT; checker++) {
        const struct page *page =
            notebook_find(&dossier->notebook, (struct experiment){ EXPERIMENT_CHECKED, checker });
        if (!page)
            continue;
        const struct complaint *complaint = checker_reader_complaint(dossier->checkers[checker]);
        if (complaint) {
            word_complaint(wording, checker, complaint);
            json_array_append_new(complaints, complaint_field(checker, complaint));
        } else if (page->runs.count) {
            strings_format(&wording->lines, "%s finds nothing in %s", checker_name(checker),
                           units_show_count(page->runs.count, "run").text);
        } else if (page->trouble) {
            strings_format(&wording->lines, "not checked by %s: %s", checker_name(checker),
                           page->trouble);
            if (!dossier->target->live && checker_reader_lacks_program(dossier->checkers[checker]))
                strings_add(&wording->lines,
                            "the record lacks yours, and a toolkit that you sent hides the "
                            "runner's at the same path; 'rrun test --why' can use yours");
        }
    }
    return complaints;
}

static json_t *counts_field(struct counts counts)
{
    return json_pack("{sI sI}", "runs", (json_int_t)counts.runs, "failures",
                     (json_int_t)counts.failures);
}

json_t *wording_make_event(const struct dossier *dossier, const struct explanation *explanation,
                           const char *stop)
{
    const struct why_target *target = dossier->target;
    struct wording wording = { dossier, explanation };
    enum why_finding finding = explanation->finding;
    if (finding == WHY_NEIGHBOUR || finding == WHY_ORDER)
        word_company(&wording);
    else if (finding == WHY_DEVICE)
        word_device(&wording);
    else if (finding == WHY_CHANGED)
        word_change(&wording);
    else
        word_no_cause(&wording, stop);
    json_t *complaints = word_checkers(&wording);
    strings_add_all(&wording.lines, &dossier->withheld);
    if (stop && finding != WHY_UNKNOWN)
        strings_format(&wording.lines, "that is as far as it got, as %s", stop);
    if (target->alike.count)
        strings_format(&wording.lines, "%s crashed alike",
                       show_list(&wording, &target->alike, NAMES_SHOWN_MAX));

    auto_free char *text = strings_join(&wording.lines, "\n");
    json_t *event = event_create("why");
    event_set_text(event, "test", target->test);
    event_set_text(event, "finding", why_finding_name(finding));
    json_object_set_new(event, "culprits", event_strings(&wording.culprits));
    json_object_set_new(event, "runs", json_integer(notebook_count_runs(&dossier->notebook)));
    event_set_text(event, "text", text);
    event_set_text(event, "job", target->job);
    event_set_text(event, "host", target->host);
    json_object_set_new(event, "vary", target->vary ? json_deep_copy(target->vary) : json_object());
    json_object_set_new(event, "alike", event_strings(&target->alike));
    json_object_set_new(event, "complaints", complaints);
    if (explanation->with.runs) {
        json_object_set_new(event, "with", counts_field(explanation->with));
        json_object_set_new(event, "without", counts_field(explanation->without));
    }
    strings_clear(&wording.culprits);
    strings_clear(&wording.lines);
    arena_clear(&wording.arena);
    return event;
}
