#include "controller/program/program.h"

#include "base/log.h"
#include "base/path.h"
#include "controller/attempt/shortage.h"
#include "controller/links/ssh/ssh.h"
#include "controller/model/exit_codes.h"
#include "controller/program/descriptors.h"
#include "controller/program/pipeline.h"
#include "controller/program/signals.h"
#include "controller/program/stdio.h"
#include "controller/program/streaks.h"
#include "controller/program/terminal.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    WAITING_SHOWN_AFTER_MS = 500,
    STEER_AGAIN_MS = 100,
    LAST_OUTPUT_BYTES = 4096
};

struct passed_stream {
    struct program_run *run;
    enum log_stream stream;
    struct own_output output;
};

struct program_run {
    struct submission submission;
    struct attempts attempts;
    const struct program *program;
    const struct program_settings *settings;
    struct signal_relay relay;
    struct attempt *cut_short; /* by a runner's fault, after which it cannot start again */
    struct passed_stream streams[2];
    uint64_t input_bytes;
    bool output_moved;
    int write_error, exit_status;
    enum status status;
    struct strings awaited_hosts;
    struct watch show_waiting, steer_again;
    struct pipeline_search *pipeline;
    struct streaks *streaks; /* NULL unless it is launched */
    const struct site *site; /* where it ran */
    enum streak_event streak_event;
    bool has_failed; /* it ran, and did not pass */
    struct descriptors descriptors;
    struct buffer last_output;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct program_run *run = context;
    const struct program *program = run->program;
    Rrun__Resize size = terminal_size();
    *ret = program->request;
    if (run->descriptors.files.count) {
        ret->words = strings_list(&run->descriptors.words);
        ret->send = strings_list(&run->descriptors.files);
    }
    ret->terminal = program->wants_terminal ? arena_copy(arena, &size, sizeof size) : NULL;
    ret->has_input = !program->no_input && (program->wants_terminal || own_input_exists());
    ret->merge_output = program->wants_terminal || own_outputs_are_one();
    if (ret->start) {
        Rrun__Start *start = arena_copy(arena, ret->start, sizeof *start);
        start->terminal = (Rrun__Resize *)ret->terminal;
        start->has_input = ret->has_input;
        start->merge_output = ret->merge_output;
        ret->start = start;
    }
}

static ssize_t read_input(void *context, void *data, size_t size)
{
    ssize_t got = own_input_read(data, size);
    ((struct program_run *)context)->input_bytes += (uint64_t)LARGER(got, 0);
    return got;
}

static void keep_last(struct buffer *last, const char *data, size_t size)
{
    size_t added = SMALLER(size, LAST_OUTPUT_BYTES);
    buffer_add(last, data + size - added, added);
    if (last->size > LAST_OUTPUT_BYTES)
        buffer_consume(last, last->size - LAST_OUTPUT_BYTES);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    struct passed_stream *passed = context;
    passed->run->output_moved = true;
    ssize_t written = own_output_write(&passed->output, data, size);
    if (written > 0) {
        attempt_write(passed->run->submission.attempt, passed->stream, data, (size_t)written);
        keep_last(&passed->run->last_output, data, (size_t)written);
    }
    return written;
}

/* A reader that has left is the program's business, as SIGPIPE. Any other failure loses output. */
static void on_output_done(void *context, int error)
{
    if (error && error != EPIPE && error != ECONNRESET)
        ((struct passed_stream *)context)->run->write_error = error;
}

static void show_waiting(void *context)
{
    const struct program_run *run = context;
    auto_free char *hosts = strings_join(&run->awaited_hosts, ", ");
    say("waiting for a free GPU or slot on %s", hosts);
}

static void steer(void *context)
{
    struct program_run *run = context;
    streaks_steer(run->streaks, run->attempts.dispatch);
}

/* A runner chooses among its devices by itself, so a job that waits there may have to come back. */
static void steer_again(void *context)
{
    steer(context);
    watch_after(&((struct program_run *)context)->steer_again, STEER_AGAIN_MS);
}

static void stop_waiting(struct program_run *run)
{
    watch_stop(&run->show_waiting);
    watch_stop(&run->steer_again);
    pipeline_search_for(run->pipeline, NULL);
}

static void on_waiting(void *context, const char *host)
{
    struct program_run *run = context;
    const struct pool_settings *pool = run->settings->pool;
    if (!run->awaited_hosts.count && !pool->quiet && (pool->verbose || isatty(STDERR_FILENO)))
        watch_after(&run->show_waiting, WAITING_SHOWN_AFTER_MS);
    strings_add_new(&run->awaited_hosts, host);
    pipeline_search_for(run->pipeline, run->submission.task);
    if (run->streaks)
        watch_after(&run->steer_again, STEER_AGAIN_MS);
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    struct program_run *run = context;
    stop_waiting(run);
    if (run->settings->pool->verbose)
        say("running on %s%s%s as job %s", site->host, site->device ? ", " : "",
            site->device ? site->device : "", job);
    ssh_stop_asking();
    if (run->program->wants_terminal) {
        terminal_make_raw();
        kill(getpid(), SIGWINCH); /* it may have changed while the job waited */
    }
    ret->written_folder = NULL; /* what it writes goes where a bare run would put it */
    ret->core_beside = "./core";
    ret->input = (struct flow_end){ .fd = STDIN_FILENO, .read = read_input, .context = run };
    for (struct passed_stream *passed = run->streams;
         passed < run->streams + COUNT_OF(run->streams); passed++)
        *(passed->stream == LOG_STDOUT ? &ret->output : &ret->errors) =
            (struct flow_end){ .fd = passed->output.fd,
                               .write = write_output,
                               .done = on_output_done,
                               .context = passed };
}

static bool on_fault(void *context, struct attempt *attempt, const struct outcome *outcome)
{
    struct program_run *run = context;
    terminal_restore();
    if (run->settings->pool->verbose)
        say("%s", outcome->reason);
    bool may_retry = !run->output_moved && !run->input_bytes;
    if (may_retry)
        attempt_discard(attempt);
    else
        run->cut_short = attempt;
    return may_retry;
}

/* Input is sent ahead. In a file, what the program left unread is there again for the next reader,
 * as in `while read ...; do rrun ...; done < list`. */
static void give_back_input(const struct program_run *run, const Rrun__Exit *exit)
{
    if (exit && exit->input_used < run->input_bytes)
        (void)lseek(STDIN_FILENO, -(off_t)(run->input_bytes - exit->input_used), SEEK_CUR);
}

static void add_result(struct program_run *run, struct attempt *attempt,
                       const struct outcome *outcome, const struct verdict *verdict)
{
    if (!attempt)
        attempt =
            run->cut_short ? run->cut_short : attempt_new(&run->attempts, run->submission.test);
    attempt_end(attempt, outcome, verdict);
    attempts_add_result(&run->attempts,
                        &(struct result){ run->submission.test->name, verdict->status }, &attempt,
                        1);
    run->status = verdict->status;
}

/* Unless there are results, output passes unread. Its end is enough to tell whether a program that
 * exited with 0 needs the runner's hints. */
static enum status status_for_hints(const struct program_run *run, const struct outcome *outcome)
{
    if (run->settings->results || outcome->kind != OUTCOME_RAN || !outcome->exit->n_hints)
        return run->status;
    struct scanner scanner;
    scanner_init(&scanner, run->submission.test);
    scanner_feed(&scanner, run->last_output.data, run->last_output.size);
    scanner_finish(&scanner);
    return verdict_of_exit(run->submission.test, outcome->exit, &scanner.findings).status;
}

/* Its output has been passed on, so it cannot run again as a suite's test would. */
static void tell_of_shortage(const struct program_run *run, const struct outcome *outcome)
{
    struct shortage shortage = { 0 };
    if (run->has_failed && outcome->exit->had_company && !run->settings->ending.quiet)
        shortage_scan(&shortage, run->last_output.data, run->last_output.size);
    if (shortage.is_named)
        say("it ran out of memory while it shared %s/%s with other tests\n"
            "--gpu-memory SIZE sets aside what it needs; 'rrun test' runs such a test again alone",
            outcome->site->host, outcome->devices);
}

/* Where nobody watches, a program that passes leaves its streams as they would be here. */
static void tell_of_missed_gpu(const struct program_run *run, const struct outcome *outcome)
{
    if (outcome->missed_gpu && !run->settings->ending.quiet &&
        (run->has_failed || run->settings->pool->verbose || isatty(STDERR_FILENO)))
        say(MISSED_GPU_FORMAT, outcome->site->host);
}

static void on_done(void *context, struct attempt *attempt, const struct outcome *outcome,
                    const struct verdict *verdict)
{
    struct program_run *run = context;
    run->relay.task = NULL;
    stop_waiting(run);
    run->site = outcome->site;
    run->streak_event = streak_event_of(outcome);
    run->has_failed = outcome->kind == OUTCOME_RAN && verdict->status != STATUS_PASS;
    terminal_restore();
    give_back_input(run, outcome->exit);
    add_result(run, attempt, outcome, verdict);
    tell_of_shortage(run, outcome);
    tell_of_missed_gpu(run, outcome);
    const struct ending_settings *ending = &run->settings->ending;
    const char *name = program_name(run->program);
    if (run->write_error)
        say_fault(ending->fault_log, "cannot pass on the output of %s: %s", name,
                  strerror(run->write_error));
    run->exit_status = run->write_error
                           ? EXIT_OWN_FAILURE
                           : ending_report(ending, name, outcome, status_for_hints(run, outcome));
}

/* lit runs such a program once, and takes what it prints for true of every later test. */
static bool lists_devices(const char *const *words)
{
    static const char *const listers[] = { "sycl-ls",  "urinfo",  "clinfo", "vulkaninfo",
                                           "rocminfo", "ze_info", NULL };
    while (words && *words && !string_among(path_name(*words), listers))
        words++;
    return words && *words;
}

static void warn_if_unalike(void *context)
{
    const struct program_run *run = context;
    auto_strings struct strings kinds = { 0 }, lines = { 0 };
    for (size_t i = 0; i < dispatch_host_count(run->attempts.dispatch); i++) {
        struct host_view host = dispatch_host(run->attempts.dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            struct error ignored;
            bool suits = !strings_contain(&kinds, site->kind);
            array_each(wanted, &run->settings->pool->require)
                suits &= expression_evaluate(*wanted, &site->facts, &ignored) == 1;
            if (suits) {
                strings_add(&kinds, site->kind);
                strings_format(&lines, "%s: %s", site->host, site->kind);
            }
        }
    }
    auto_free char *listed = strings_join(&lines, "\n");
    if (kinds.count > 1 && !run->settings->pool->quiet)
        say("warning: the pool's devices are not alike, and this lists only one of them\n%s\n"
            "choose one kind with --require, or use a pool for each",
            listed);
}

/* What follows the program's end, and is too slow for the loop. */
static void settle(struct program_run *run)
{
    const struct ending_settings *ending = &run->settings->ending;
    auto_free char *avoided = run->streaks
                                  ? streaks_record(run->streaks, run->attempts.dispatch, run->site,
                                                   run->settings->test_name, run->streak_event)
                                  : NULL;
    auto_free char *hint = run->has_failed ? descriptors_hint(&run->last_output) : NULL;
    if (hint && !ending->quiet)
        say("%s", hint);
    if (avoided && !ending->quiet)
        say("%s", avoided);
    struct error err;
    if (descriptors_deliver(&run->descriptors, &err) < 0) {
        say_fault(ending->fault_log, "%s", err.text);
        run->exit_status = EXIT_OWN_FAILURE;
    }
}

static void run_to_end(struct program_run *run, struct addresses *addresses)
{
    const struct program *program = run->program;
    const struct program_settings *settings = run->settings;
    struct dispatch_settings dispatching = { .policy = dispatch_for_program,
                                             .context = run,
                                             .on_answered = lists_devices(program->request.words)
                                                                ? warn_if_unalike
                                                                : NULL };
    if (run->streaks) {
        dispatching.on_choosing = steer;
        /* A site is avoided only once it is known that another can stand in for it. */
        dispatching.policy.starts_at_once =
            addresses->list.count < 2 || !streaks_concern(run->streaks, addresses);
    }
    run->attempts =
        (struct attempts){ dispatch_new(addresses, settings->pool, settings->planner, &dispatching),
                           settings->results, settings->ending.skips_pin_conflict };
    attempts_submit(&run->submission, program->placement, 0);
    run->relay = (struct signal_relay){ .has_terminal = program->wants_terminal,
                                        .link_timeout_ms = settings->link_timeout_ms,
                                        .task = run->submission.task };
    signal_relay_start(&run->relay);
    dispatch_run(run->attempts.dispatch);
    signal_relay_stop(&run->relay);
    settle(run);
    dispatch_free(run->attempts.dispatch);
}

const char *program_name(const struct program *program)
{
    const struct plan_request *request = &program->request;
    return request->name    ? request->name
           : request->start ? text_of(request->start->program)
                            : request->words[0];
}

int program_run(const struct program *program, const struct program_settings *settings,
                struct addresses *addresses)
{
    static const struct attempt_handlers handlers = { describe, on_waiting, on_running, on_fault,
                                                      on_done };
    struct test test = { .name = settings->test_name, .traits = &test_plain_traits };
    struct program_run run = { { &run.attempts, &handlers, &test },
                               .program = program,
                               .settings = settings };
    struct error err;
    if (descriptors_open(program->request.words, &run.descriptors, &err) < 0) {
        say_fault(settings->ending.fault_log, "%s", err.text);
        descriptors_clear(&run.descriptors);
        addresses_clear(addresses);
        if (settings->results)
            results_cancel(settings->results);
        return EXIT_OWN_FAILURE;
    }
    run.streams[0] = (struct passed_stream){
        &run, LOG_STDOUT, own_output_open(settings->stdout_is_taken ? STDERR_FILENO : STDOUT_FILENO)
    };
    run.streams[1] = (struct passed_stream){ &run, LOG_STDERR, own_output_open(STDERR_FILENO) };
    watch_init_timer(&run.show_waiting, show_waiting, &run);
    watch_init_timer(&run.steer_again, steer_again, &run);
    run.pipeline = pipeline_search_new(settings->pool->quiet);
    run.streaks = program->is_launched ? streaks_new(settings->cache_folder) : NULL;

    run_to_end(&run, addresses);
    streaks_free(run.streaks);
    pipeline_search_free(run.pipeline);
    descriptors_clear(&run.descriptors);
    buffer_clear(&run.last_output);
    watch_clear(&run.steer_again);
    watch_clear(&run.show_waiting);
    strings_clear(&run.awaited_hosts);
    own_output_close(&run.streams[0].output);
    own_output_close(&run.streams[1].output);
    /* A lost result makes results_close() give the same code as a report that was not written. */
    bool is_reported = !settings->results || results_close(settings->results) != EXIT_OWN_FAILURE ||
                       run.status == STATUS_LOST;
    return is_reported ? run.exit_status : EXIT_OWN_FAILURE;
}

void program_pass_terminal_type(struct strings *env)
{
    bool is_given = false;
    array_each(text, env)
        is_given |= string_after(*text, "TERM=") != NULL;
    if (!is_given)
        strings_add(env, "TERM");
}
