#include "controller/program/program.h"
#include "controller/cli/settings.h"

#include "base/log.h"
#include "base/path.h"
#include "controller/links/ssh/ssh.h"
#include "controller/program/ending.h"
#include "controller/program/recording.h"
#include "controller/program/signals.h"
#include "controller/program/stdio.h"
#include "controller/program/terminal.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    WAITING_SHOWN_AFTER_MS = 500
};

struct outlet {
    struct running *running;
    enum log_stream stream;
    struct own_output output;
};

struct running {
    const struct call *call;
    const struct program *program;
    const char *name;
    struct dispatch *dispatch;
    struct signal_relay relay;
    struct recording recording;
    struct outlet outlets[2];
    uint64_t input_bytes;
    bool output_moved;
    int write_error, status;
    struct strings awaited_hosts;
    struct watch show_waiting;
};

static void describe(void *context, struct plan_request *ret, struct arena *arena)
{
    const struct running *running = context;
    const struct program *program = running->program;
    Rrun__Resize size = terminal_size();
    *ret = program->request;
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
    ((struct running *)context)->input_bytes += (uint64_t)LARGER(got, 0);
    return got;
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    struct outlet *outlet = context;
    outlet->running->output_moved = true;
    ssize_t written = own_output_write(&outlet->output, data, size);
    if (written > 0)
        recording_add_output(&outlet->running->recording, outlet->stream, data, (size_t)written);
    return written;
}

/* A reader that has left is the program's business, as SIGPIPE. Any other failure loses output. */
static void on_output_done(void *context, int error)
{
    if (error && error != EPIPE && error != ECONNRESET)
        ((struct outlet *)context)->running->write_error = error;
}

static void show_waiting(void *context)
{
    const struct running *running = context;
    auto_free char *hosts = strings_join(&running->awaited_hosts, ", ");
    say("waiting for a free GPU or slot on %s", hosts);
}

static void on_waiting(void *context, const char *host)
{
    struct running *running = context;
    const struct options *options = &running->call->options;
    if (!running->awaited_hosts.count && !options->quiet &&
        (options->verbose || isatty(STDERR_FILENO)))
        watch_after(&running->show_waiting, WAITING_SHOWN_AFTER_MS);
    strings_add_new(&running->awaited_hosts, host);
}

static void on_running(void *context, const struct site *site, const char *job,
                       struct task_streams *ret)
{
    struct running *running = context;
    watch_stop(&running->show_waiting);
    if (running->call->options.verbose)
        say("running on %s%s%s as job %s", site->host, site->device ? ", " : "",
            site->device ? site->device : "", job);
    ssh_stop_asking();
    if (running->program->wants_terminal) {
        terminal_make_raw();
        kill(getpid(), SIGWINCH); /* it may have changed while the job waited */
    }
    ret->input = (struct flow_end){ .fd = STDIN_FILENO, .read = read_input, .context = running };
    for (struct outlet *outlet = running->outlets;
         outlet < running->outlets + COUNT_OF(running->outlets); outlet++)
        *(outlet->stream == LOG_STDOUT ? &ret->output : &ret->errors) =
            (struct flow_end){ .fd = outlet->output.fd,
                               .write = write_output,
                               .done = on_output_done,
                               .context = outlet };
}

static bool on_fault(void *context, const struct outcome *outcome)
{
    struct running *running = context;
    terminal_restore();
    if (running->call->options.verbose)
        say("%s", outcome->reason);
    return !running->output_moved && !running->input_bytes;
}

/* Input is sent ahead. In a file, what the program left unread is there again for the next reader,
 * as in `while read ...; do rrun ...; done < list`. */
static void give_back_input(const struct running *running, const Rrun__Exit *exit)
{
    if (exit && exit->input_used < running->input_bytes)
        (void)lseek(STDIN_FILENO, -(off_t)(running->input_bytes - exit->input_used), SEEK_CUR);
}

static void on_done(void *context, const struct outcome *outcome)
{
    struct running *running = context;
    running->relay.task = NULL;
    watch_stop(&running->show_waiting);
    terminal_restore();
    give_back_input(running, outcome->exit);
    if (running->program->on_done)
        running->program->on_done(running->program->context, outcome);
    recording_end_attempt(&running->recording, outcome);
    if (running->write_error)
        call_say_fault(running->call, "cannot pass on the output of %s: %s", running->name,
                       strerror(running->write_error));
    running->status = running->write_error ? EXIT_OWN_FAILURE
                                           : ending_report(running->call, running->name, outcome);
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
    const struct running *running = context;
    auto_strings struct strings kinds = { 0 }, lines = { 0 };
    for (size_t i = 0; i < dispatch_host_count(running->dispatch); i++) {
        struct host_view host = dispatch_host(running->dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            struct error ignored;
            bool suits = !strings_contain(&kinds, site->kind);
            array_each(wish, &running->call->options.require)
                suits &= expression_evaluate(*wish, &site->facts, &ignored) == 1;
            if (suits) {
                strings_add(&kinds, site->kind);
                strings_format(&lines, "%s: %s", site->host, site->kind);
            }
        }
    }
    auto_free char *listed = strings_join(&lines, "\n");
    if (kinds.count > 1 && !running->call->options.quiet)
        say("warning: the pool's devices are not alike, and this lists only one of them\n%s\n"
            "choose one kind with --require, or use a pool for each",
            listed);
}

static int run(struct running *running, struct planner *planner, struct error *err)
{
    static const struct task_handlers handlers = { describe, on_waiting, on_running, on_fault,
                                                   on_done };
    const struct program *program = running->program;
    struct dispatch_settings settings = { .single = true,
                                          .context = running,
                                          .on_answered = lists_devices(program->request.words)
                                                             ? warn_if_unalike
                                                             : NULL };
    if (!(running->dispatch =
              call_new_dispatch(running->call, program->only_host, planner, &settings, err)))
        return COMMAND_MISUSED;
    running->relay =
        (struct signal_relay){ .has_terminal = program->wants_terminal,
                               .link_timeout_ms = running->call->options.link_timeout_ms,
                               .task = dispatch_add(running->dispatch, program->placement, 0,
                                                    &handlers, running) };
    signal_relay_start(&running->relay);
    dispatch_run(running->dispatch);
    signal_relay_stop(&running->relay);
    dispatch_free(running->dispatch);
    return running->status;
}

int program_run(struct call *call, struct planner *planner, const struct program *program,
                struct error *err)
{
    const struct plan_request *request = &program->request;
    struct running running = { .call = call, .program = program };
    running.name = request->name    ? request->name
                   : request->start ? text_of(request->start->program)
                                    : request->words[0];
    if (recording_open(&running.recording, call,
                       request->words ? request->words : (const char *[]){ running.name, NULL },
                       err) < 0)
        return COMMAND_MISUSED;
    running.outlets[0] = (struct outlet){
        &running, LOG_STDOUT,
        own_output_open(recording_takes_stdout(call) ? STDERR_FILENO : STDOUT_FILENO)
    };
    running.outlets[1] = (struct outlet){ &running, LOG_STDERR, own_output_open(STDERR_FILENO) };
    watch_init_timer(&running.show_waiting, show_waiting, &running);

    int status = run(&running, planner, err);
    watch_clear(&running.show_waiting);
    strings_clear(&running.awaited_hosts);
    own_output_close(&running.outlets[0].output);
    own_output_close(&running.outlets[1].output);
    return recording_close(&running.recording) || status < 0 ? status : EXIT_OWN_FAILURE;
}

void program_pass_terminal_type(struct call *call)
{
    bool is_given = false;
    array_each(text, &call->options.env)
        is_given |= string_after(*text, "TERM=") != NULL;
    if (!is_given)
        strings_add(&call->options.env, "TERM");
}
