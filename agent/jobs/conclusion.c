#include "agent/jobs/conclusion.h"

#include "agent/policy/audit.h"
#include "agent/records/secrets.h"
#include "proto/ending.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

void conclusion_init(struct conclusion *conclusion)
{
    *conclusion = (struct conclusion){ .exit = RRUN__EXIT__INIT, .core = RRUN__CORE__INIT };
}

void conclusion_set_fault(struct conclusion *conclusion, Rrun__Exit__Outcome outcome,
                          const char *reason)
{
    if (conclusion->fault)
        return;
    conclusion->failure = outcome;
    conclusion->fault = xstrdup(reason);
}

static void describe_setting(struct conclusion *conclusion)
{
    Rrun__Exit *exit = &conclusion->exit;
    struct arena *arena = &conclusion->arena;
    const struct selection *selection = &conclusion->files.tree->selection;
    exit->environment =
        arena_new(arena, Rrun__Variable *, conclusion->environment->variables.count);
    array_each(variable, &conclusion->environment->variables)
        exit->environment[exit->n_environment++] = arena_copy(arena, *variable, sizeof **variable);
    message_set_list(exit, from_runner, arena, &selection->from_runner);
    message_set_list(exit, sent_instead, arena, &selection->sent_instead);
}

static void describe_files(struct conclusion *conclusion)
{
    Rrun__Exit *exit = &conclusion->exit;
    struct arena *arena = &conclusion->arena;
    exit->files = arena_new(arena, Rrun__FileReport, 1);
    rrun__file_report__init(exit->files);
    demand_client_report(conclusion->files.client, exit->files, arena);
    exit->files->wrote = conclusion->wrote;
    if (conclusion->notes.count) {
        message_get_list(exit, notes, &conclusion->notes);
        message_set_list(exit, notes, arena, &conclusion->notes);
    }
    if (exit->outcome == RRUN__EXIT__OUTCOME__CANCELLED)
        return;
    if (!conclusion->fault && (!tree_is_intact(conclusion->files.tree) ||
                               !demand_client_is_intact(conclusion->files.client)))
        conclusion_set_fault(conclusion, RRUN__EXIT__OUTCOME__FAULT,
                             "one of the test's files was damaged in the runner's cache");
    if (conclusion->fault) {
        exit->outcome = conclusion->failure;
        exit->reason = bytes_of(conclusion->fault);
    }
}

static void complete_exit(void *context)
{
    struct conclusion *conclusion = context;
    const struct job_files *files = &conclusion->files;
    struct arena *arena = &conclusion->arena;
    /* A test may skip itself over a file that it looked at, so only a pass can do without those. */
    const Rrun__Tree *fetched = demand_client_fetched(
        files->client, ending_of(&conclusion->exit).kind != ENDING_PASSED, arena);
    describe_setting(conclusion);
    describe_files(conclusion);
    jit_conclude(conclusion->jit,
                 (struct jit_job){ files->start, conclusion->environment, files->tree },
                 files->written_fd,
                 conclusion->jit ? demand_client_fetched(files->client, true, arena) : NULL,
                 &conclusion->exit, arena);
    struct ended_job ended = { .name = conclusion->job_name,
                               .user = conclusion->caller.user,
                               .start = files->start,
                               .result = conclusion->result,
                               .devices = &conclusion->devices,
                               .grafts = &files->tree->selection.grafts,
                               .kernel_log = &conclusion->kernel_log,
                               .neighbours = conclusion->neighbours,
                               .files = snapshot_take(files->tree, fetched, arena),
                               .driver = { files->tree, conclusion->result->opened, fetched,
                                           conclusion->environment, conclusion->first_device,
                                           conclusion->started_wall_ms } };
    records_add_job(conclusion->records, &ended, &conclusion->exit, arena);
    if (conclusion->core.process)
        conclusion->exit.evidence->core = &conclusion->core;
    /* Whoever hears of the job's end may look for it in the log at once. */
    audit_flush();
}

static void finish(void *context)
{
    struct conclusion *conclusion = context;
    conclusion->state = CONCLUSION_IDLE;
    records_prune(conclusion->records);
    conclusion->done(conclusion->context);
}

static void on_written_sent(void *context, const struct error *err)
{
    struct conclusion *conclusion = context;
    if (conclusion->is_abandoned) {
        finish(conclusion);
        return;
    }
    conclusion->wrote = !err;
    if (err)
        conclusion_set_fault(conclusion, RRUN__EXIT__OUTCOME__FAULT, err->text);
    conclusion->state = CONCLUSION_WORKING;
    work_submit(conclusion->caller.workers, complete_exit, finish, conclusion);
}

static void find_written(void *context)
{
    struct conclusion *conclusion = context;
    struct error err;
    if (!conclusion->fault && conclusion->exit.outcome != RRUN__EXIT__OUTCOME__REFUSED &&
        written_find(&conclusion->files, &conclusion->written, &conclusion->notes, &err) < 0)
        conclusion_set_fault(conclusion, RRUN__EXIT__OUTCOME__FAULT, err.text);
    if (!conclusion->written)
        complete_exit(conclusion);
}

static void on_written_found(void *context)
{
    struct conclusion *conclusion = context;
    if (!conclusion->written || conclusion->is_abandoned) {
        finish(conclusion);
        return;
    }
    conclusion->state = CONCLUSION_SENDING;
    written_send(conclusion->written, &conclusion->caller, conclusion->job_id, on_written_sent,
                 conclusion);
}

static void begin_work(struct conclusion *conclusion)
{
    conclusion->state = CONCLUSION_WORKING;
    work_submit(conclusion->caller.workers, find_written, on_written_found, conclusion);
}

static void stop_sending_core(struct conclusion *conclusion)
{
    sender_free(conclusion->core_sender);
    conclusion->core_sender = NULL;
    conclusion->state = CONCLUSION_IDLE;
}

/* The controller can tell a part from the whole by the size. */
static void on_core_sent(void *context, int error)
{
    (void)error;
    stop_sending_core(context);
    begin_work(context);
}

static void send_core(struct conclusion *conclusion)
{
    int fd = conclusion->result->core_fd;
    conclusion->core.process = (uint32_t)conclusion->result->core_pid;
    conclusion->core.size_bytes = (uint64_t)lseek(fd, 0, SEEK_END);
    lseek(fd, 0, SEEK_SET);
    conclusion->state = CONCLUSION_SENDING_CORE;
    conclusion->core_sender =
        sender_new(conclusion->caller.flows,
                   caller_key(&conclusion->caller, conclusion->job_id, RRUN__FRAME__CORE),
                   &(struct flow_end){ .fd = fd, .done = on_core_sent, .context = conclusion });
}

/* Memory holds pieces of a secret, and values made from it, that no search would find. */
static void note_missing_core(struct conclusion *conclusion)
{
    bool has_crashed = ending_of(&conclusion->exit).kind == ENDING_CRASHED;
    array_each(process, &conclusion->result->crash.processes)
        has_crashed |= process->has_address || process->signal_number == SIGABRT;
    if (has_crashed && !ending_is_clean(ending_of(&conclusion->exit)))
        strings_format(
            &conclusion->notes, "no core file: %s",
            start_has_secret(conclusion->files.start)
                ? "it would hold the value of a --secret"
                : "its signal leaves none, it was not being watched, or the runner lacks room");
}

void conclusion_begin(struct conclusion *conclusion)
{
    if (conclusion->result->core_pid &&
        conclusion->exit.outcome != RRUN__EXIT__OUTCOME__CANCELLED) {
        send_core(conclusion);
        return;
    }
    if (conclusion->files.start->core)
        note_missing_core(conclusion);
    begin_work(conclusion);
}

void conclusion_abandon(struct conclusion *conclusion)
{
    conclusion->is_abandoned = true;
    if (conclusion->state == CONCLUSION_SENDING_CORE)
        stop_sending_core(conclusion);
    if (conclusion->state == CONCLUSION_SENDING && written_cancel(conclusion->written))
        conclusion->state = CONCLUSION_IDLE;
}

bool conclusion_is_busy(const struct conclusion *conclusion)
{
    return conclusion->state != CONCLUSION_IDLE;
}

void conclusion_clear(struct conclusion *conclusion)
{
    written_free(conclusion->written);
    strings_clear(&conclusion->devices);
    strings_clear(&conclusion->kernel_log);
    strings_clear(&conclusion->notes);
    arena_clear(&conclusion->arena);
    free(conclusion->fault);
}
