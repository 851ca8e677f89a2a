/* rrun repro: runs a recorded job again. */
#include "base/log.h"
#include "base/path.h"
#include "controller/cli/program.h"
#include "controller/cli/records.h"
#include "controller/debug/diff/compare.h"
#include "controller/debug/records/layered.h"
#include "controller/debug/records/spool.h"
#include "controller/results/evidence/render.h"
#include "proto/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CHANGES_SHOWN_MAX = 20
};

struct repro_options {
    char *on;
    bool shell, gdb;
};

#define OWN(field) offsetof(struct repro_options, field)
static const struct setting settings[] = {
    { "on", 0, SETTING_TEXT, OWN(on), "HOST", "Run it on this host instead" },
    { "shell", 0, SETTING_SWITCH, OWN(shell), NULL, "Open a shell in the job's sandbox" },
    { "gdb", 0, SETTING_SWITCH, OWN(gdb), NULL, "Run it under the runner's gdb" },
    { 0 },
};

static void say_changes(const struct recorded *job, const struct recorded *runner)
{
    auto_differences struct differences changes = { 0 };
    differences_from(&changes, job, runner);
    if (runner == job)
        say("%s", changes.list.count
                      ? "changed on the runner since:"
                      : "nothing that rrun looks at has changed on the runner since");
    else if (changes.list.count)
        say("different on %s:", runner->host);
    else
        say("nothing that rrun looks at is different on %s", runner->host);
    for (size_t i = 0; i < SMALLER(changes.list.count, CHANGES_SHOWN_MAX); i++) {
        const struct difference *change = &changes.list.items[i];
        auto_free char *label = difference_label(change);
        say("  %s: %s -> %s", label, change->values[0] ? change->values[0] : "<none>",
            change->values[1] ? change->values[1] : "<none>");
    }
    if (changes.list.count > CHANGES_SHOWN_MAX)
        say("  and %zu more", changes.list.count - CHANGES_SHOWN_MAX);
}

/* Behind a wrapper such as `not`, the program worth debugging is the one that crashed. */
static size_t place_of_debuggee(const Rrun__Record *record)
{
    const Rrun__Evidence *evidence = record->exit->evidence;
    const Rrun__Crash *crash = evidence_deciding_crash(evidence);
    const Rrun__Stack *stack = crash                 ? crash->stack
                               : evidence->n_threads ? evidence->threads[evidence->n_threads - 1]
                                                     : NULL;
    for (size_t i = 0; stack && i < record->start->n_arguments; i++)
        if (string_is(path_name(text_of(record->start->arguments[i])),
                      path_name(text_of(stack->program))))
            return i;
    return 0;
}

static void make_interactive(const struct call *call, const struct recorded *job,
                             Rrun__Start *start, struct arena *arena)
{
    static const char gdb[] =
        "command -v gdb >/dev/null || "
        "{ echo 'rrun: the runner has no gdb; install it there, or use --shell' >&2; exit 127; }; "
        "[ \"$(head -c2 \"$1\" 2>/dev/null)\" = '#!' ] || exec gdb -q --args \"$@\"; "
        /* A script is run by its interpreter, and gdb follows all that it starts. */
        "exec gdb -q -ex 'set detach-on-fork off' -ex 'set schedule-multiple on' "
        "--args $(sed -n '1s/^#!//p' \"$1\") \"$@\"";
    static const char shell[] =
        "command -v bash >/dev/null && exec bash --norc -s \"$@\"; exec sh -s \"$@\"";
    const struct repro_options *own = call->own;
    static const char check_image[] = "command -v gdb >/dev/null || "
                                      "{ echo 'rrun: the image has no gdb; give --image one that "
                                      "has, or use --shell' >&2; exit 127; }; ";
    bool in_image = call_typed(call, "image")
                        ? !string_is(call->options.images.items[0], IMAGE_OF_RUNNER)
                        : message_image(start) != NULL;
    bool same_arguments = call->operands.count == 1;
    replay_wrap(start,
                !own->gdb  ? shell
                : in_image ? arena_format(arena, "%s%s", check_image, gdb)
                           : gdb,
                own->gdb && same_arguments ? place_of_debuggee(job->record) : 0, arena);
    if (!call_typed(call, "timeout"))
        start->limits->timeout_ms = 0;
    if (own->shell && !call->options.quiet)
        say("in this shell, \"$@\" runs the job's command");
}

static Rrun__Start *make_start(const struct call *call, const struct replay_settings *replay,
                               const struct planner *planner, const struct recorded *job,
                               const char *host, struct arena *arena)
{
    const struct repro_options *own = call->own;
    auto_strings struct strings notes = { 0 };
    Rrun__Start *start = replay_start(replay, planner, job, &notes, arena);
    replay_note_withheld(replay, job, NULL, &notes);
    if (!string_is(host, job->host))
        replay_confine(replay, start, &notes);
    const Rrun__Start *recorded = job->record->start;
    if (recorded->has_input && !recorded->in_suite && !recorded->terminal && !own->shell &&
        !own->gdb)
        strings_add(&notes, "its stdin was not recorded, so it reads yours");
    array_each(note, &notes)
        say("%s", *note);
    if (call->operands.count > 1)
        replay_set_arguments(start, &call->operands, arena);
    if (own->shell || own->gdb)
        make_interactive(call, job, start, arena);
    return start;
}

static int run_on(const struct call *call, const struct recorded *job, const char *host,
                  const struct spool *spool, struct error *err)
{
    const struct repro_options *own = call->own;
    struct replay_settings replay;
    struct pool_settings pool;
    if (call_replay_settings(call, &replay, &pool, err) < 0)
        return COMMAND_MISUSED;
    auto_strings struct strings env = { 0 }, devices = { 0 };
    bool wants_terminal = (own->shell || own->gdb) && isatty(STDIN_FILENO);
    strings_add_all(&env, &replay.plan.env);
    if (wants_terminal)
        program_pass_terminal_type(&env);
    replay.plan.env = env;
    if (string_is(host, job->host) && !call_typed(call, "device") && !replay.typed.gpus) {
        message_get_list(job->record, devices, &devices);
        pool.devices = devices;
    }
    struct planner *planner = planner_new(&replay.plan, err);
    if (!planner)
        return COMMAND_MISUSED;
    auto_arena struct arena arena = { 0 };
    struct placement placement = replay_placement(&replay, job);
    Rrun__Start *start = make_start(call, &replay, planner, job, host, &arena);
    struct inputs *inputs =
        replay_files(planner, NULL, start, job->record->tree, spool->path, &arena);
    const Rrun__Layer *image = message_image(start);
    if (image && !layers_system(&inputs_tree(inputs, true)->layers) && !call->options.quiet)
        say("of the image %s, only the files that the job used are to be had; --image brings the "
            "rest",
            text_of(image->name));
    struct program program = {
        .request = { .start = start, .inputs = inputs },
        .placement = &placement,
        .wants_terminal = wants_terminal,
    };
    int result = call_run_program(call, planner, &program, &pool, host, err);
    inputs_release(program.request.inputs);
    planner_free(planner);
    return result;
}

static int run_again(const struct call *call, const struct recorded *job, const char *host,
                     struct error *err)
{
    auto_recorded struct recorded other = { 0 };
    auto_spool struct spool spool = { 0 };
    bool elsewhere = !string_is(host, job->host) && !string_is(host, job->address);
    const struct repro_options *own = call->own;
    if (call->operands.count == 1 && !own->shell && replay_check_has_cases(job, err) < 0)
        return COMMAND_MISUSED;
    if (recorded_check_files(job, err) < 0)
        return COMMAND_FAILED;
    if (elsewhere) {
        auto_strings struct strings libraries = { 0 };
        recorded_list_libraries(job->record, &libraries);
        if (call_find_runner(call, host, &other, err) < 0 ||
            recorded_ask(&other, &libraries, err) < 0 ||
            spool_download(&spool, call->cache_dir, job, err) < 0)
            return COMMAND_FAILED;
        other.host = host;
    }
    if (!call->options.quiet) {
        auto_free char *title = recorded_title(job), *command = recorded_command(job->record);
        say("%s:\n%s", title, command);
        say_changes(job, elsewhere ? &other : job);
    }
    return run_on(call, job, elsewhere ? host : job->host, &spool, err);
}

static int check_usage(const struct call *call, struct error *err)
{
    const struct repro_options *own = call->own;
    if (!call->operands.count)
        return error_set(
            err, 0,
            "name the job to run again\neach failure in a log has a line 'rrun repro -H HOST JOB'");
    const char *job = call->operands.items[0];
    if (!recorded_is_job(job))
        return error_set(
            err, 0, "'%s' is not a job\na job is named by 12 hex digits, as JOB or JOB@HOST", job);
    if (own->shell && own->gdb)
        return error_set(err, 0, "choose one of --shell and --gdb");
    if (strchr(job, '@') && call->options.hosts.count + (own->on != NULL) > 1 &&
        call_typed(call, "host"))
        return error_set(err, 0, "a job runs again on one host\nfor several, use 'rrun hunt'");
    return call_check_replay(call, err);
}

static int run(const struct call *call, struct error *err)
{
    const struct repro_options *own = call->own;
    if (check_usage(call, err) < 0)
        return COMMAND_MISUSED;
    auto_recorded struct recorded job = { 0 };
    if (call_open_job(call, call->operands.items[0], &job, err) < 0)
        return COMMAND_FAILED;
    bool host_is_free = strchr(call->operands.items[0], '@') && call_typed(call, "host");
    return run_again(call, &job,
                     own->on        ? own->on
                     : host_is_free ? call->options.hosts.items[0]
                                    : job.host,
                     err);
}

const struct command command_repro = {
    .name = "repro",
    .usage = "-H HOST JOB [--on HOST] [--shell|--gdb] [OPTIONS] [-- ARG...]",
    .summary = "Run a recorded job again",
    .details =
        "It runs the recorded files, arguments and variables on the same device, and ends as\n"
        "the program does. -e, --pin, --timeout and their like override the record, and any\n"
        "ARG replaces the recorded arguments. With JOB@HOST, -H says where to run it.",
    .topic = TOPIC_DEBUG,
    .groups = FOR_HOSTS | FOR_JOBS,
    .settings = settings,
    .settings_size = sizeof(struct repro_options),
    .ends_as_program = true,
    .run = run,
};
