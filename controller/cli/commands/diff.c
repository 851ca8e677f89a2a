/* rrun diff: what differs between two runners or two jobs, and which of it causes a failure. */
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "controller/cli/hosts.h"
#include "controller/cli/records.h"
#include "controller/debug/diff/reruns.h"
#include "controller/debug/records/spool.h"
#include "controller/results/answer.h"
#include "proto/ending.h"

#include <stdlib.h>
#include <unistd.h>

struct diff_options {
    bool minimize;
    int64_t repeats;
};

#define OWN(field) offsetof(struct diff_options, field)
static const struct setting settings[] = {
    { "minimize", 0, SETTING_SWITCH, OWN(minimize), NULL,
      "Rerun a passing and a failing job to find what causes the failure" },
    { "runs", 'n', SETTING_NUMBER, OWN(repeats), "N",
      "Clean runs that count as a pass; by default they follow from the failure rate", 0, 1,
      100000 },
    { 0 },
};

struct diff {
    const struct call *call;
    char *const *operands; /* two */
    struct recorded sides[2];
    struct answer answer;
};

static void report(struct diff *diff, const char *event, const struct difference *difference)
{
    struct buffer *text = &diff->answer.text;
    auto_free char *label = difference_label(difference);
    text_escape_string(text, label);
    for (int side = 0; side < 2; side++) {
        const char *value = difference->values[side], *origin = difference->origins[side];
        buffer_add_text(text, side ? "\n  + " : "\n  - ");
        text_escape_string(text, !value ? "<none>" : *value ? value : "''");
        if (origin) {
            buffer_add_text(text, "  (");
            text_escape_string(text, origin);
            buffer_add_text(text, ")");
        }
    }
    buffer_add_text(text, "\n");

    json_t *fields =
        json_pack("{ss ss so so so}", "event", event, "topic", topic_name(difference->topic),
                  "name", event_string(difference->name), "from",
                  event_value(difference->values[0]), "to", event_value(difference->values[1]));
    answer_add_event(&diff->answer, fields);
    json_decref(fields);
}

static void report_all(struct diff *diff, const struct differences *differences)
{
    struct buffer *title = &diff->answer.text;
    for (int side = 0; side < 2; side++) {
        const struct recorded *each = &diff->sides[side];
        auto_free char *end = each->job ? exit_summary(each->record->exit) : NULL;
        auto_free char *name = end ? xformat("%s@%s, which %s", each->job, each->host, end) : NULL;
        buffer_add_text(title, side ? "+++ " : "--- ");
        text_escape_string(title, name ? name : each->host);
        buffer_add_text(title, "\n");
    }
    if (!differences->list.count)
        buffer_add_text(title, "nothing that rrun looks at differs\n");
    array_each(difference, &differences->list)
        report(diff, "difference", difference);
}

static void report_finding(struct diff *diff, const struct factors *factors,
                           const struct finding *finding)
{
    size_t count = 0, differences = factors_count_certain(factors, finding->causes);
    for (size_t i = 0; i < factors->list.count; i++)
        count += finding->causes[i] && factor_is_certain(factors, i, finding->causes);
    buffer_format(&diff->answer.text, "the failure needs %zu of %s:\n", count,
                  units_show_count(differences, "difference").text);
    for (size_t i = 0; i < factors->list.count; i++)
        if (finding->causes[i] && factor_is_certain(factors, i, finding->causes))
            report(diff, "cause", &factors->list.items[i].difference);
    buffer_format(&diff->answer.text,
                  "found in %u runs; the failing job failed %u of %u, and %s counted as a pass\n",
                  finding->runs, finding->baseline.failures, finding->baseline.runs,
                  units_show_count(finding->repeats, "clean run").text);
}

static bool has_passed(const struct recorded *job)
{
    return ending_of(job->record->exit).kind == ENDING_PASSED;
}

static int rerun(const struct diff *diff, struct factors *factors, struct finding *ret,
                 struct error *err)
{
    const struct call *call = diff->call;
    const struct recorded *sides = diff->sides;
    auto_spool struct spool spool = { 0 };
    for (int side = 0; side < 2 && !string_is(sides[0].host, sides[1].host); side++)
        if (spool_download(&spool, call->cache_dir, &sides[side], err) < 0)
            return -1;
    struct rerun_setup setup = { .spool = spool.path };
    struct pool_settings pool;
    if (call_replay_settings(call, &setup.replay, &pool, err) < 0 ||
        !(setup.planner = planner_new(&setup.replay.plan, err)))
        return -1;
    auto_strings struct strings notes = { 0 };
    replay_note_withheld(&setup.replay, &sides[SIDE_FAILING], &sides[SIDE_PASSING], &notes);
    array_each(note, &notes)
        say("%s", *note);
    struct addresses addresses = { 0 };
    const char *const hosts[] = { sides[0].address, sides[1].address, NULL };
    int result = hosts_of_names(call, hosts, &addresses, err);
    if (result == 0) {
        const struct diff_options *own = call->own;
        setup.dispatch =
            dispatch_new(&addresses, &pool, setup.planner, &(struct dispatch_settings){ 0 });
        result = reruns_minimize(&setup, factors, (unsigned)own->repeats, ret, err);
        dispatch_free(setup.dispatch);
    }
    planner_free(setup.planner);
    return result;
}

static int find_cause(struct diff *diff, struct error *err)
{
    if (has_passed(&diff->sides[0]) == has_passed(&diff->sides[1]))
        return misused(
            err, "--minimize needs a job that exited with 0 and one that did not, but both %s",
            has_passed(&diff->sides[0]) ? "did" : "failed");
    if (has_passed(&diff->sides[SIDE_FAILING])) {
        struct recorded passing = diff->sides[SIDE_FAILING];
        diff->sides[SIDE_FAILING] = diff->sides[SIDE_PASSING];
        diff->sides[SIDE_PASSING] = passing;
    }
    if (recorded_check_files(&diff->sides[0], err) < 0 ||
        recorded_check_files(&diff->sides[1], err) < 0 ||
        replay_check_has_cases(&diff->sides[0], err) < 0 ||
        replay_check_has_cases(&diff->sides[1], err) < 0)
        return COMMAND_FAILED;
    auto_differences struct differences differences = { 0 };
    __attribute__((cleanup(factors_clear))) struct factors factors = { { &diff->sides[0],
                                                                         &diff->sides[1] } };
    differences_of_jobs(&differences, diff->sides);
    factors_find(&factors, &differences);
    if (!factors.list.count) {
        say("nothing that can be tried differs between the jobs, so the failure is either flaky or "
            "due to a change on the runner\n'rrun diff' without --minimize shows such changes, and "
            "'rrun hunt' measures the failure rate");
        return 1;
    }
    struct finding finding;
    int result = rerun(diff, &factors, &finding, err);
    if (result == RERUNS_INCONCLUSIVE)
        say("%s", err->text);
    else if (result == 0)
        report_finding(diff, &factors, &finding);
    return result;
}

static int compare_jobs(struct diff *diff, struct error *err)
{
    const struct call *call = diff->call;
    auto_strings struct strings libraries = { 0 };
    for (int side = 0; side < 2; side++)
        if (call_open_job(call, diff->operands[side], &diff->sides[side], err) < 0)
            return COMMAND_FAILED;
    if (((const struct diff_options *)call->own)->minimize)
        return find_cause(diff, err);
    for (int side = 0; side < 2; side++)
        recorded_list_libraries(diff->sides[side].record, &libraries);
    for (int side = 0; side < 2; side++)
        if (recorded_ask(&diff->sides[side], &libraries, err) < 0)
            return COMMAND_FAILED;
    auto_differences struct differences differences = { 0 };
    differences_of_jobs(&differences, diff->sides);
    report_all(diff, &differences);
    return 0;
}

static int compare_runners(struct diff *diff, struct error *err)
{
    const struct call *call = diff->call;
    for (int side = 0; side < 2; side++)
        if (call_open_runner(call, diff->operands[side], &diff->sides[side], err) < 0)
            return COMMAND_FAILED;
    auto_differences struct differences differences = { 0 };
    differences_of_runners(&differences, diff->sides);
    report_all(diff, &differences);
    return 0;
}

static int check_usage(const struct call *call, const struct strings *named, struct error *err)
{
    const struct diff_options *own = call->own;
    char **operands = named->items;
    if (named->count != 2 || recorded_is_job(operands[0]) != recorded_is_job(operands[1]))
        return error_set(err, 0, "name two hosts, or two jobs as JOB@HOST");
    if (own->minimize && !recorded_is_job(operands[0]))
        return error_set(err, 0, "--minimize needs a passing and a failing job, as JOB@HOST");
    for (const struct setting *setting = shared_options; setting->name; setting++)
        if (!own->minimize && (setting->tags & FOR_JOBS) && call_typed(call, setting->name))
            return error_set(err, 0, "--%s applies only with --minimize", setting->name);
    if (own->repeats && !own->minimize)
        return error_set(err, 0, "--runs applies only with --minimize");
    return call_check_replay(call, err);
}

static int run(const struct call *call, struct error *err)
{
    const struct strings *named = call->operands.count ? &call->operands : &call->options.hosts;
    if (check_usage(call, named, err) < 0)
        return COMMAND_MISUSED;
    struct diff diff = { call, named->items };
    if (answer_open(&diff.answer, &call->options.results, err) < 0)
        return COMMAND_MISUSED;
    int result =
        recorded_is_job(named->items[0]) ? compare_jobs(&diff, err) : compare_runners(&diff, err);
    recorded_clear(&diff.sides[0]);
    recorded_clear(&diff.sides[1]);
    return answer_close(&diff.answer, result, err);
}

const struct command command_diff = {
    .name = "diff",
    .usage = "HOST HOST\n[--minimize] JOB@HOST JOB@HOST",
    .summary = "Show what differs between two runners or two jobs",
    .details =
        "With --minimize it exits with 1 if the failure cannot be pinned on a difference, and\n"
        "options such as -e and --secret apply to every rerun.",
    .topic = TOPIC_DEBUG,
    .groups = FOR_HOSTS | FOR_JOBS | FOR_JSON,
    .settings = settings,
    .settings_size = sizeof(struct diff_options),
    .run = run,
};
