#include "controller/links/install/remote.h"

#include "base/loop.h"
#include "base/words.h"
#include "controller/links/dial.h"

#include <poll.h>

enum {
    READ_BYTES = 4096,
    ANSWER_MAX_BYTES = 1024 * 1024,
};

extern const char embedded_setup_sh[], embedded_agent_conf[], embedded_rrun_agent_service[],
    embedded_rrun_agent_sysusers[], embedded_rrun_agent_apparmor[];

struct remote_reply {
    struct transport *stream;
    struct error *err;
};

static void write_script(const struct remote_setup *setup, struct buffer *script)
{
    const char *const values[][2] = {
        { "mode", setup->as_system ? "system" : "user" },
        { "listen", setup->on_ipv6 ? "[::]" : "0.0.0.0" },
        { "identity", setup->identity },
        { "config", embedded_agent_conf },
        { "unit", embedded_rrun_agent_service },
        { "users", embedded_rrun_agent_sysusers },
        { "apparmor", embedded_rrun_agent_apparmor },
    };
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        buffer_format(script, "%s=", values[i][0]);
        words_quote(script, values[i][1]);
        buffer_add_text(script, "\n");
    }
    buffer_format(script, "port=%d\n%s", setup->port, embedded_setup_sh);
}

static void on_dialled(void *context, struct transport *transport, const struct error *err)
{
    struct remote_reply *reply = context;
    reply->stream = transport;
    if (!transport)
        *reply->err = *err;
    loop_quit();
}

/* The script goes out once the host has said a first line, and so is past the agent's upload. */
static int converse(struct transport *stream, struct buffer *script, struct buffer *answer,
                    struct error *err)
{
    while (answer->size < ANSWER_MAX_BYTES) {
        stream->wants_write = false;
        ssize_t got = stream->read(stream, buffer_reserve(answer, READ_BYTES), READ_BYTES, err);
        if (got == 0 || got == TRANSPORT_FAILED)
            return (int)got;
        buffer_commit(answer, got > 0 ? (size_t)got : 0);
        ssize_t written = answer->size && script->size
                              ? stream->write(stream, script->data, script->size, err)
                              : 0;
        buffer_consume(script,
                       written == TRANSPORT_FAILED ? script->size : (size_t)LARGER(written, 0));
        struct pollfd waits[] = { { stream->read_fd, POLLIN, 0 },
                                  { stream->wants_write ? stream->write_fd : -1, POLLOUT, 0 } };
        if (got < 0 && written <= 0)
            (void)poll(waits, COUNT_OF(waits), -1);
    }
    return error_set(err, 0, "the set-up prints without end");
}

int remote_install(const struct address *login, const struct remote_setup *setup,
                   struct strings *notes, struct error *err)
{
    struct address address = *login;
    address.with_agent = setup->as_system
                             ? "echo; [ $(id -u) = 0 ] || exec sudo -n sh -s \"$agent\"; "
                               "exec sh -s \"$agent\""
                             : "echo; exec sh -s \"$agent\"";
    struct remote_reply reply = { .err = err };
    struct dial *dial = dial_start(&address, on_dialled, &reply);
    loop_run();
    auto_buffer struct buffer script = { 0 }, answer = { 0 };
    write_script(setup, &script);
    int result = reply.stream ? converse(reply.stream, &script, &answer, err) : -1;
    if (result == 0 && string_ends_with(buffer_text(&answer), "\ndone\n")) {
        answer.data[answer.size - strlen("done\n")] = 0;
        strings_split(notes, answer.data, "\n");
    } else if (result == 0) {
        result = error_set(err, EPIPE, "the set-up did not finish");
        dial_explain(dial, answer.size > 0, err);
    }
    if (reply.stream)
        reply.stream->free(reply.stream);
    dial_free(dial);
    return result;
}
