#include "controller/results/evidence/render.h"

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/words.h"
#include "controller/results/evidence/children.h"
#include "controller/results/evidence/facts.h"
#include "controller/results/evidence/stacks.h"

#include <inttypes.h>
#include <signal.h>

static void add_cause(const Rrun__Crash *crash, struct buffer *out)
{
    if (crash->cause.len) {
        buffer_add_text(out, ": ");
        text_escape_string(out, text_of(crash->cause));
    }
    if (crash->address_known)
        buffer_format(out, ", fault address 0x%" PRIx64, crash->address);
}

static void add_recovered(const char *text, enum recovered_stdout recovered, struct buffer *out)
{
    if (!*text)
        return;
    if (recovered == RECOVERED_WITHHOLD) {
        buffer_add_text(out, "stdout that was still in libc's buffer is in the job's record; "
                             "'rrun show -H HOST JOB' prints it\n");
        return;
    }
    buffer_add_text(out, "stdout that was still in libc's buffer, and never written:\n");
    while (*text) {
        size_t size = strcspn(text, "\n");
        buffer_add_text(out, "  | ");
        text_escape(out, text, size);
        buffer_add_text(out, "\n");
        text += size + (text[size] != 0);
    }
}

static void add_crash(const Rrun__Crash *crash, enum recovered_stdout recovered, struct buffer *out)
{
    const Rrun__Stack *stack = crash->stack;
    if (crash->is_child)
        buffer_add_text(out, "child process ");
    text_escape_string(out, stack && stack->program.len ? path_name(text_of(stack->program))
                                                        : "the test");
    buffer_format(out, " died by %s%s%s", signal_name_of((int)crash->signal).text,
                  stack_is_in_jit_code(stack) ? " in JIT code" : "",
                  crash->while_exiting ? " while exiting" : "");
    if (stack && stack->thread && stack->thread != stack->process) {
        buffer_format(out, " in thread %u \"", stack->thread);
        text_escape_string(out, text_of(stack->thread_name));
        buffer_add_text(out, "\"");
    }
    add_cause(crash, out);
    buffer_add_text(out, "\n");
    stack_render(stack, out);
    add_recovered(text_of(crash->unwritten_stdout), recovered, out);
}

/* Each attempt renders dozens of these lines, so they are not formatted. */
static void add_parts(struct buffer *out, const char *const *parts)
{
    for (; *parts; parts++)
        text_escape_string(out, *parts);
    buffer_add_text(out, "\n");
}
#define add_line(out, ...) add_parts(out, (const char *[]){ __VA_ARGS__, NULL })

static void add_fact(const Rrun__Fact *fact, const char *indent, struct buffer *out)
{
    add_line(out, *indent ? indent : fact_prefix(fact), text_of(fact->name), ": ",
             text_of(fact->value));
}

/* A frame has the file's own name, and a fact may have its soname. */
static bool is_in_a_crash(const Rrun__Evidence *evidence, const Rrun__Fact *library)
{
    const char *name = path_name(text_of(library->name));
    for (size_t i = 0; i < evidence->n_crashes; i++) {
        const Rrun__Stack *stack = evidence->crashes[i]->stack;
        for (size_t j = 0; stack && j < stack->n_frames; j++)
            if (string_after(path_name(text_of(stack->frames[j]->library)), name))
                return true;
    }
    return false;
}

static bool is_true_of(const Rrun__Fact *fact, const Rrun__Evidence *evidence, const char *devices)
{
    return fact_concerns(fact, devices) &&
           !(evidence_other_driver(evidence) && fact_is_runners_driver(fact));
}

static void add_other_driver(const Rrun__Evidence *evidence, struct buffer *out)
{
    const Rrun__Driver *driver = evidence_other_driver(evidence);
    auto_free char *text = driver ? driver_describe(driver) : NULL;
    if (text)
        add_line(out, "driver: ", text);
}

static void add_versions(const Rrun__Evidence *evidence, const char *devices, struct buffer *out)
{
    const Rrun__Fingerprint *runner = evidence->fingerprint;
    for (size_t i = 0; runner && i < runner->n_facts; i++) {
        const Rrun__Fact *fact = runner->facts[i];
        if ((fact->kind == RRUN__FACT__KIND__DRIVER || fact->kind == RRUN__FACT__KIND__DEVICE) &&
            is_true_of(fact, evidence, devices))
            add_fact(fact, "", out);
    }
    add_other_driver(evidence, out);
    for (size_t i = 0; i < evidence->n_libraries; i++)
        if (is_in_a_crash(evidence, evidence->libraries[i]))
            add_fact(evidence->libraries[i], "", out);
}

static void add_core(const Rrun__Evidence *evidence, struct buffer *out)
{
    const char *path = evidence_core_path(evidence), *program = "PROGRAM";
    if (!path)
        return;
    for (size_t i = 0; i < evidence->n_crashes; i++) {
        const Rrun__Stack *stack = evidence->crashes[i]->stack;
        if (stack && stack->process == evidence->core->process && stack->program.len)
            program = text_of(stack->program);
    }
    auto_buffer struct buffer words = { 0 };
    words_quote(&words, program);
    buffer_add_text(&words, " ");
    words_quote(&words, path);
    add_line(out, "to open its core file: gdb ", buffer_text(&words));
}

const char *evidence_core_path(const Rrun__Evidence *evidence)
{
    return evidence && evidence->core && evidence->core->path.len ? text_of(evidence->core->path)
                                                                  : NULL;
}

static void render(const Rrun__Exit *exit, const char *devices, enum recovered_stdout recovered,
                   bool shows_all, struct buffer *out)
{
    const Rrun__Evidence *evidence = exit ? exit->evidence : NULL;
    if (!evidence)
        return;
    size_t shown = 0;
    for (size_t i = 0; i < evidence->n_crashes; i++) {
        if (shows_all || children_is_shown(exit, i)) {
            add_crash(evidence->crashes[i], recovered, out);
            shown++;
        }
    }
    bool sums_up = shown < evidence->n_crashes;
    if (sums_up)
        children_sum_up(exit, out);
    add_core(evidence, out);
    if (!shown && !evidence->n_threads && !evidence->n_kernel_log)
        return;
    stack_render_threads(evidence->threads, evidence->n_threads, out);
    if (evidence->more_threads)
        buffer_format(out, "and %u more threads\n", evidence->more_threads);
    if (evidence->more_processes && !sums_up)
        buffer_format(out, "and %u more processes\n", evidence->more_processes);
    add_recovered(text_of(evidence->unwritten_stdout), recovered, out);
    for (size_t i = 0; i < evidence->n_kernel_log; i++)
        add_line(out, "kernel log: ", text_of(evidence->kernel_log[i]));
    add_versions(evidence, devices, out);
}

void evidence_render(const Rrun__Exit *exit, const char *devices, enum recovered_stdout recovered,
                     struct buffer *out)
{
    render(exit, devices, recovered, false, out);
}

void evidence_render_all(const Rrun__Exit *exit, const char *devices, struct buffer *out)
{
    render(exit, devices, RECOVERED_SHOW, true, out);
}

/* A wrapper may end by raising its child's signal, which says nothing about the cause. */
const Rrun__Crash *evidence_deciding_crash(const Rrun__Evidence *evidence)
{
    if (!evidence->n_crashes)
        return NULL;
    const Rrun__Crash *last = evidence->crashes[evidence->n_crashes - 1];
    const Rrun__Crash *before =
        evidence->n_crashes > 1 ? evidence->crashes[evidence->n_crashes - 2] : NULL;
    bool passed_on = before && !last->is_child && !last->address_known && last->signal != SIGABRT &&
                     before->signal == last->signal;
    return passed_on ? before : last;
}

char *evidence_signature(const Rrun__Exit *exit)
{
    if (!exit || !exit->evidence)
        return NULL;
    Rrun__Evidence shown = *exit->evidence;
    while (shown.n_crashes && !children_is_shown(exit, shown.n_crashes - 1))
        shown.n_crashes--;
    const Rrun__Crash *crash = evidence_deciding_crash(&shown);
    if (!crash)
        return NULL;
    auto_buffer struct buffer line = { 0 };
    buffer_format(&line, "%s%s", signal_name_of((int)crash->signal).text,
                  crash->while_exiting ? " while exiting" : "");
    stack_summarize(crash->stack, &line);
    return xstrdup(buffer_text(&line));
}

static void add_variables(const Rrun__Exit *exit, struct buffer *out)
{
    if (exit->n_environment)
        buffer_add_text(out, "variables:\n");
    for (size_t i = 0; i < exit->n_environment; i++) {
        const Rrun__Variable *variable = exit->environment[i];
        add_line(out, "  ", text_of(variable->name), "=", variable_shown_value(variable), "  (",
                 text_of(variable->origin), ")");
    }
}

static void add_paths(const char *title, const ProtobufCBinaryData *paths, size_t count,
                      struct buffer *out)
{
    if (count)
        buffer_format(out, "%s:\n", title);
    for (size_t i = 0; i < count; i++)
        add_line(out, "  ", text_of(paths[i]));
}

void evidence_render_fingerprint(const Rrun__Fingerprint *runner, const Rrun__Exit *exit,
                                 const char *devices, struct buffer *out)
{
    const Rrun__Evidence *evidence = exit ? exit->evidence : NULL;
    if (evidence && evidence->fingerprint)
        runner = evidence->fingerprint;
    for (size_t i = 0; runner && i < runner->n_facts; i++) {
        const Rrun__Fact *fact = runner->facts[i];
        if (is_true_of(fact, evidence, devices) &&
            !(exit && fact->kind == RRUN__FACT__KIND__VARIABLE))
            add_fact(fact, "", out);
    }
    if (!exit)
        return;
    add_other_driver(evidence, out);
    if (evidence && evidence->isolation.len)
        add_line(out, "isolation: ", text_of(evidence->isolation));
    add_paths("what this kernel cannot enforce", exit->unenforced, exit->n_unenforced, out);
    if (exit->warm_cache.len)
        add_line(out, "kernel cache: ", "warm");
    if (evidence && evidence->n_libraries) {
        buffer_add_text(out, "the runner's libraries that it had loaded:\n");
        for (size_t i = 0; i < evidence->n_libraries; i++)
            add_fact(evidence->libraries[i], "  ", out);
    } else {
        add_paths("the runner's files that it needed", exit->from_runner, exit->n_from_runner, out);
    }
    add_paths("sent because the runner lacks them", exit->sent_instead, exit->n_sent_instead, out);
    add_variables(exit, out);
}

char *evidence_repro_line(const Rrun__Exit *exit, const char *address, const char *job)
{
    if (!exit || !exit->evidence || !exit->evidence->recorded || !job || !*job)
        return NULL;
    auto_buffer struct buffer words = { 0 }, line = { 0 };
    buffer_add_text(&words, "rrun repro -H ");
    words_quote(&words, address);
    buffer_add_text(&words, " ");
    words_quote(&words, job);
    text_escape_string(&line, buffer_text(&words));
    return xstrdup(buffer_text(&line));
}
