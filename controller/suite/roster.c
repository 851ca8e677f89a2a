#include "controller/suite/roster.h"

#include "controller/sources/sources.h"

#include <stdlib.h>

enum {
    RULES_SHOWN = 20
};

int roster_read(struct roster *roster, const struct strings *sources,
                const struct strings *rule_files, struct error *err)
{
    if (!sources->count)
        return error_set(err, 0,
                         "no tests were named\n"
                         "give executables, folders, lists (*.txt) or manifests (*.jsonl)");
    array_each(source, sources)
        if (source_read(&roster->catalog, *source, err) < 0)
            return -1;
    const struct strings *unsplit = &roster->catalog.unsplit;
    if (unsplit->count)
        strings_format(&roster->catalog.warnings,
                       "binaries that run as one test each: %zu, such as %s\n"
                       "--cases makes a test of each of their cases",
                       unsplit->count, unsplit->items[0]);
    array_each(path, rule_files)
        if (expectations_read(&roster->expectations, *path, err) < 0)
            return -1;
    array_each(test, &roster->catalog.tests)
        expectations_mark(&roster->expectations, *test);
    return 0;
}

int roster_select(struct roster *roster, const struct selection *selection, const char *shard,
                  struct results *history, struct error *err)
{
    roster->selection = *selection;
    if (shard && selection_set_shard(&roster->selection, shard, err) < 0)
        return -1;
    if (history) {
        if (results_last_failures(history, &roster->last_failures, err) < 0)
            return error_context(err, "--rerun-failed");
        roster->selection.only = &roster->last_failures;
    }
    roster->matched = selection_apply(&roster->selection, &roster->catalog);
    return 0;
}

bool roster_takes_whole(const struct roster *roster, const struct test *binary)
{
    struct test whole = *binary;
    whole.kind = TEST_COMMAND;
    return selection_matches(&roster->selection, &whole);
}

/* Gives whether the test is due in this run. */
static bool take(struct roster *roster, struct test *test, struct tests *out)
{
    expectations_mark(&roster->expectations, test);
    if (!selection_matches(&roster->selection, test))
        return false;
    roster->matched++;
    if (!selection_in_shard(&roster->selection, test))
        return false;
    array_push(out, test);
    return true;
}

void roster_add_whole(struct roster *roster, const struct test *binary, struct tests *out)
{
    struct test *test = arena_copy(&roster->catalog.arena, binary, sizeof *binary);
    test->kind = TEST_COMMAND;
    if (!test->framework->marks_are_usual_output)
        test->framework = NULL;
    take(roster, test, out);
}

static struct test *make_case(struct arena *arena, const struct test *source,
                              const struct listed_case *listed)
{
    struct test *test = arena_copy(arena, source, sizeof *source);
    test->kind = TEST_CASE;
    test->source_name = source->name;
    test->name = source->framework->prefix
                     ? arena_strdup(arena, listed->name)
                     : arena_format(arena, "%s/%s", source->name, listed->name);
    test->case_name = test->name + strlen(test->name) - strlen(listed->name);
    test->case_key = listed->key ? arena_strdup(arena, listed->key) : test->case_name;
    test->traits = listed->traits ? listed->traits : source->traits;
    test->runs_alone = listed->runs_alone;
    test->is_fault = listed->is_fault;
    return test;
}

static struct tests make_cases(struct arena *arena, const struct case_list *list)
{
    struct tests cases = { 0 };
    const char *group = NULL;
    array_each(listed, &list->cases) {
        struct test *test = make_case(arena, list->source, listed);
        test->position += (uint32_t)cases.count;
        if (!string_is(listed->group, group))
            group = listed->group ? arena_strdup(arena, listed->group) : NULL;
        test->case_group = group;
        array_push(&cases, test);
    }
    return cases;
}

/* Frees `cases`. */
static void take_cases(struct roster *roster, struct tests cases, struct tests *out)
{
    struct test *first_of_group = NULL;
    array_each(test, &cases) {
        if (!take(roster, *test, out) || !(*test)->case_group)
            continue;
        if (!first_of_group || first_of_group->case_group != (*test)->case_group)
            first_of_group = *test;
        first_of_group->group_size++;
    }
    free(cases.items);
}

void roster_add_cases(struct roster *roster, const struct case_list *list, struct tests *out)
{
    take_cases(roster, make_cases(&roster->catalog.arena, list), out);
}

void roster_await(struct roster *roster, const struct test *source, const struct cell *cell)
{
    array_push(&roster->awaited, (struct arrival){ source, cell });
}

static struct arrival *find_awaited(const struct roster *roster, const struct test *source,
                                    const struct cell *cell)
{
    array_each(arrival, &roster->awaited)
        if (arrival->source == source && arrival->cell == cell)
            return arrival;
    return NULL;
}

static void remove_awaited(struct roster *roster, struct arrival *arrival)
{
    size_t later = --roster->awaited.count - (size_t)(arrival - roster->awaited.items);
    memmove(arrival, arrival + 1, later * sizeof *arrival);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct test *const *)a)->name, (*(struct test *const *)b)->name);
}

void roster_hold_cases(struct roster *roster, const struct case_list *list, const struct cell *cell)
{
    struct arrival *arrival = find_awaited(roster, list->source, cell);
    arrival->cases = make_cases(&roster->catalog.arena, list);
    arrival->is_listed = true;
    /* Shards must agree on the positions, although a plugin may shuffle each listing. */
    struct tests sorted = { 0 };
    array_each(test, &arrival->cases)
        array_push(&sorted, *test);
    array_sort(&sorted, compare_names);
    for (size_t i = 0; i < sorted.count; i++)
        sorted.items[i]->position = list->source->position + (uint32_t)i;
    free(sorted.items);
}

void roster_stop_awaiting(struct roster *roster, const struct test *source, const struct cell *cell)
{
    struct arrival *arrival = find_awaited(roster, source, cell);
    if (arrival && !arrival->is_listed)
        remove_awaited(roster, arrival);
}

static bool is_held(const struct roster *roster, const struct arrival *arrival)
{
    for (const struct arrival *earlier = roster->awaited.items; earlier < arrival; earlier++)
        if (earlier->cell == arrival->cell &&
            earlier->source->framework == arrival->source->framework)
            return true;
    return false;
}

bool roster_release(struct roster *roster, struct arrival *ret)
{
    array_each(arrival, &roster->awaited) {
        if (!arrival->is_listed || is_held(roster, arrival))
            continue;
        array_each(test, &arrival->cases)
            catalog_name_case(&roster->catalog, *test);
        *ret = (struct arrival){ arrival->source, arrival->cell };
        take_cases(roster, arrival->cases, &ret->cases);
        remove_awaited(roster, arrival);
        return true;
    }
    return false;
}

void roster_report_unused_rules(const struct roster *roster, struct results *results)
{
    auto_buffer struct buffer shown = { 0 };
    size_t count = 0;
    array_each(rule, &roster->expectations.all)
        if (!(*rule)->has_matched && count++ < RULES_SHOWN)
            buffer_format(&shown, "\n%s  (%s)", (*rule)->glob, (*rule)->why);
    if (count > RULES_SHOWN)
        buffer_format(&shown, "\nand %zu more", count - RULES_SHOWN);
    if (count)
        results_notice(results, "rule", "%s no test:%s",
                       count == 1 ? "this rule matches" : "these rules match", buffer_text(&shown));
}

void roster_clear(struct roster *roster)
{
    array_each(arrival, &roster->awaited)
        free(arrival->cases.items);
    free(roster->awaited.items);
    expectations_clear(&roster->expectations);
    catalog_clear(&roster->catalog);
    strings_clear(&roster->last_failures);
}
