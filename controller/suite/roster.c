#include "controller/suite/roster.h"

#include "controller/sources/gtest.h"
#include "controller/sources/sources.h"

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

/* A `name` of NULL makes the binary a test by itself. */
static struct test *make_case(struct arena *arena, const struct test *binary, const char *name,
                              size_t place, bool run_disabled)
{
    static const struct test_traits disabled = { .disabled = "its name says DISABLED_" };
    struct test *test = arena_copy(arena, binary, sizeof *binary);
    test->kind = name ? TEST_GTEST_CASE : TEST_COMMAND;
    test->position += (uint32_t)place;
    test->gtest_binary = binary->name;
    if (name) {
        test->name = arena_format(arena, "%s/%s", binary->name, name);
        test->gtest_case = test->name + strlen(binary->name) + 1;
        test->traits = gtest_is_disabled(name) && !run_disabled ? &disabled : binary->traits;
    }
    return test;
}

void roster_add_cases(struct roster *roster, const struct test *binary, const struct strings *names,
                      bool run_disabled, struct tests *out)
{
    for (size_t i = 0; i < LARGER(names->count, 1); i++) {
        struct test *test =
            make_case(&roster->catalog.arena, binary, strings_list(names)[i], i, run_disabled);
        expectations_mark(&roster->expectations, test);
        if (!selection_matches(&roster->selection, test))
            continue;
        roster->matched++;
        if (selection_in_shard(&roster->selection, test))
            array_push(out, test);
    }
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
    expectations_clear(&roster->expectations);
    catalog_clear(&roster->catalog);
    strings_clear(&roster->last_failures);
}
