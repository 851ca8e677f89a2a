#include "controller/debug/records/question.h"

#include "base/loop.h"

#include <errno.h>

enum {
    REQUEST_ID = 1,
    STATUS_ID
};

struct exchange {
    struct question *question;
    struct runner_link *link;
    struct receiver *receiver;
    const Rrun__RecordReply *reply;
    struct arena *arena;
    struct error *err;
    bool awaits_status, ended, failed;
};

static void end(struct exchange *exchange, int result)
{
    if (exchange->ended)
        return;
    exchange->ended = true;
    exchange->failed = result < 0;
    loop_quit();
}

static ssize_t on_data(void *context, const void *data, size_t size)
{
    struct exchange *exchange = context;
    const struct question *question = exchange->question;
    if (!exchange->ended &&
        question->on_data(question->context, exchange->reply, data, size, exchange->err) < 0)
        end(exchange, -1);
    return (ssize_t)size;
}

static void on_data_end(void *context, int error)
{
    (void)error;
    end(context, 0);
}

static void on_ready(void *context)
{
    struct exchange *exchange = context;
    const Rrun__Hello *hello = exchange->link->hello;
    if (message_list_has(hello, abilities, "records"))
        runner_link_send(exchange->link, REQUEST_ID, &exchange->question->request);
    else
        end(exchange, error_set(exchange->err, 0, "rrun-agent %s keeps no records\nupgrade it",
                                text_of(hello->version)));
}

static bool had_any_secret(const Rrun__Record *record)
{
    for (size_t i = 0; record && record->start && i < record->start->n_environment; i++)
        if (record->start->environment[i]->secret)
            return true;
    return false;
}

/* An older record names no user. But without a daemon, a login has only its own records. */
static int on_status(struct exchange *exchange, const struct frame *frame, struct error *err)
{
    const Rrun__LabReply *status = frame_unpack(frame, exchange->arena, err);
    if (!status)
        return -1;
    const char *owner = text_of(exchange->reply->record->user), *asker = text_of(status->user);
    exchange->question->is_own = *owner ? string_is(owner, asker) : *asker && !status->is_daemon;
    end(exchange, 0);
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct exchange *exchange = context;
    if (frame->type == RRUN__FRAME__LAB_REPLY && exchange->awaits_status)
        return on_status(exchange, frame, err);
    if (frame->type != RRUN__FRAME__RECORD_REPLY || exchange->reply)
        return 0;
    const Rrun__RecordReply *reply = exchange->reply = frame_unpack(frame, exchange->arena, err);
    if (!reply)
        return -1;
    if (reply->error.len) {
        end(exchange, error_set(exchange->err, 0, "%s", text_of(reply->error)));
        exchange->err->code = ENOENT;
    } else if (!exchange->question->on_data && had_any_secret(reply->record)) {
        Rrun__LabRequest request = RRUN__LAB_REQUEST__INIT;
        request.action = RRUN__LAB_REQUEST__ACTION__STATUS;
        exchange->awaits_status = true;
        runner_link_send(exchange->link, STATUS_ID, &request);
    } else if (!exchange->question->on_data || !reply->record || !reply->record->tree ||
               reply->missing_file.len) {
        end(exchange, 0);
    } else {
        exchange->receiver = receiver_new(
            &exchange->link->flows, runner_link_key(REQUEST_ID, RRUN__FRAME__RECORDED),
            &(struct flow_end){
                .fd = -1, .write = on_data, .done = on_data_end, .context = exchange });
    }
    return 0;
}

static void on_lost(void *context, const struct error *err)
{
    struct exchange *exchange = context;
    if (!exchange->ended)
        *exchange->err = *err;
    end(exchange, -1);
}

const Rrun__RecordReply *question_ask(const struct address *address, struct question *question,
                                      struct arena *arena, struct error *err)
{
    static const struct runner_link_handlers handlers = { on_ready, on_frame, on_lost };
    struct exchange exchange = { question, .arena = arena, .err = err };
    exchange.link = runner_link_open(address, &handlers, &exchange);
    while (!exchange.ended && !(question->is_given_up && *question->is_given_up))
        loop_run();
    if (!exchange.ended)
        end(&exchange, error_set(err, 0, "its answer was not awaited"));
    receiver_free(exchange.receiver);
    runner_link_close(exchange.link);
    if (exchange.failed)
        error_prepend(err, "%s", address->name);
    return exchange.failed ? NULL : exchange.reply;
}
