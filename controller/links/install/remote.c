#include "controller/links/install/remote.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/links/dial.h"

#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LAST_LINE "done\n"

enum {
    READ_BYTES = 4096,
    ANSWER_MAX_BYTES = 1024 * 1024,
    AT_ONCE = 8, /* a jump host's sshd turns logins away when 10 are pending */
};

struct script_queue {
    struct remote_scripts *scripts;
    size_t next, running;
};

struct conversation {
    struct script_queue *queue;
    struct remote_script *script;
    struct address address;
    struct dial *dial;
    struct transport *stream;
    struct buffer unsent, answer;
    struct watch readable, writable, deadline;
};

struct remote_script *remote_scripts_add(struct remote_scripts *scripts,
                                         const struct address *login, bool as_root)
{
    array_push(&scripts->list, (struct remote_script){ .login = login, .as_root = as_root });
    return &scripts->list.items[scripts->list.count - 1];
}

void remote_script_set(struct remote_script *script, const char *name, const char *value)
{
    buffer_format(&script->text, "%s=", name);
    words_quote(&script->text, value);
    buffer_add_text(&script->text, "\n");
}

static void start_more(struct script_queue *queue);

static void finish(struct conversation *talk, bool has_failed)
{
    struct script_queue *queue = talk->queue;
    talk->script->has_failed = has_failed;
    watch_clear(&talk->readable);
    watch_clear(&talk->writable);
    watch_clear(&talk->deadline);
    if (talk->stream)
        talk->stream->free(talk->stream);
    dial_free(talk->dial);
    buffer_clear(&talk->unsent);
    buffer_clear(&talk->answer);
    free(talk);
    queue->running--;
    start_more(queue);
    if (!queue->running)
        loop_quit();
}

static void on_end(struct conversation *talk)
{
    struct remote_script *script = talk->script;
    bool is_done = string_ends_with(buffer_text(&talk->answer), "\n" LAST_LINE);
    if (is_done) {
        talk->answer.data[talk->answer.size - strlen(LAST_LINE)] = 0;
        strings_split(&script->lines, talk->answer.data, "\n");
    } else {
        error_format(&script->err, EPIPE, "the set-up did not finish");
        dial_explain(talk->dial, talk->answer.size > 0, &script->err);
    }
    finish(talk, !is_done);
}

/* The script goes out once the host has said a first line, and so is past the agent's upload. */
static ssize_t send_some(struct conversation *talk)
{
    struct error ignored; /* the next read finds the end, and the child has said why */
    if (!talk->answer.size || !talk->unsent.size)
        return 0;
    ssize_t written =
        talk->stream->write(talk->stream, talk->unsent.data, talk->unsent.size, &ignored);
    buffer_consume(&talk->unsent,
                   written == TRANSPORT_FAILED ? talk->unsent.size : (size_t)LARGER(written, 0));
    return written;
}

static void converse(void *context)
{
    struct conversation *talk = context;
    struct transport *stream = talk->stream;
    struct error *err = &talk->script->err;
    while (talk->answer.size < ANSWER_MAX_BYTES) {
        stream->wants_write = false;
        ssize_t got =
            stream->read(stream, buffer_reserve(&talk->answer, READ_BYTES), READ_BYTES, err);
        buffer_commit(&talk->answer, (size_t)LARGER(got, 0));
        if (got == 0 || got == TRANSPORT_FAILED) {
            on_end(talk);
            return;
        }
        if (send_some(talk) > 0 || got > 0)
            continue;
        if (stream->wants_write)
            watch_start(&talk->writable);
        else
            watch_stop(&talk->writable);
        return;
    }
    error_format(err, 0, "the set-up prints without end");
    finish(talk, true);
}

static void on_dialled(void *context, struct transport *transport, const struct error *err)
{
    struct conversation *talk = context;
    if (!transport) {
        talk->script->err = *err;
        finish(talk, true);
        return;
    }
    talk->stream = transport;
    watch_init_read(&talk->readable, transport->read_fd, converse, talk);
    watch_init_write(&talk->writable, transport->write_fd, converse, talk);
    watch_start(&talk->readable);
}

/* Only the login has a limit. A script may wait for a daemon's tests to finish. */
static void on_deadline(void *context)
{
    struct conversation *talk = context;
    uint64_t timeout_ms = talk->address.settings.connect_timeout_ms;
    struct error *err = &talk->script->err;
    if (talk->answer.size)
        return;
    if (clock_ms() < dial_excused_until_ms(talk->dial)) {
        watch_after(&talk->deadline, timeout_ms);
        return;
    }
    error_format(err, 0, "no answer within %s", units_show_time(timeout_ms).text);
    err->code = ETIMEDOUT;
    dial_explain(talk->dial, false, err);
    finish(talk, true);
}

static void start(struct script_queue *queue, struct remote_script *script)
{
    struct conversation *talk = xalloc(sizeof *talk);
    *talk = (struct conversation){ queue, script, *script->login };
    talk->address.with_agent = script->as_root
                                   ? "echo; [ $(id -u) = 0 ] || exec sudo -n sh -s \"$agent\"; "
                                     "exec sh -s \"$agent\""
                                   : "echo; exec sh -s \"$agent\"";
    /* The shell's stdin is this text, which does not end. */
    buffer_format(&talk->unsent, "(\n%s\n) </dev/null; [ $? != 0 ] || printf '\\n%s'; exit\n",
                  buffer_text(&script->text), LAST_LINE);
    talk->dial = dial_start(&talk->address, on_dialled, talk);
    watch_init_timer(&talk->deadline, on_deadline, talk);
    if (talk->address.settings.connect_timeout_ms)
        watch_after(&talk->deadline, talk->address.settings.connect_timeout_ms);
    queue->running++;
}

static void start_more(struct script_queue *queue)
{
    while (queue->running < AT_ONCE && queue->next < queue->scripts->list.count) {
        struct remote_script *script = &queue->scripts->list.items[queue->next++];
        if (script->login && script->login->kind == ADDRESS_SSH)
            start(queue, script);
    }
}

/* It keeps rrun's terminal and stderr, where sudo may ask for a password. */
static int run_here(struct remote_script *script, struct error *err)
{
    const char *words[] = { "sudo", "/bin/sh",
                            "-c",   buffer_text(&script->text),
                            "sh",   script->login->settings.agent_path,
                            NULL };
    const char *const *argv = script->as_root && geteuid() != 0 ? words : words + 1;
    auto_close int output_fd = fd_from_memory("stdout", "", 0);
    auto_buffer struct buffer output = { 0 };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    pid_t pid = -1;
    int status = -1, code = output_fd < 0 ? errno
                                          : posix_spawnp(&pid, argv[0], &actions, NULL,
                                                         (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code)
        return error_set(err, code, "cannot run %s", argv[0]);
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (status != 0)
        return error_set(err, 0, "a command failed");
    if (lseek(output_fd, 0, SEEK_SET) < 0 || fd_read_all(output_fd, ANSWER_MAX_BYTES, &output) < 0)
        return error_set(err, errno, "cannot read what the script printed");
    strings_split(&script->lines, buffer_text(&output), "\n");
    return 0;
}

void remote_scripts_run(struct remote_scripts *scripts)
{
    array_each(script, &scripts->list)
        if (script->login && script->login->kind == ADDRESS_LOCAL)
            script->has_failed = run_here(script, &script->err) < 0;
    struct script_queue queue = { scripts };
    start_more(&queue);
    if (queue.running)
        loop_run();
}

void remote_scripts_clear(struct remote_scripts *scripts)
{
    array_each(script, &scripts->list) {
        buffer_clear(&script->text);
        strings_clear(&script->lines);
    }
    free(scripts->list.items);
    *scripts = (struct remote_scripts){ 0 };
}
