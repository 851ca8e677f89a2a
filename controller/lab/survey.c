#include "controller/lab/survey.h"

#include "base/clock.h"
#include "base/log.h"

#include <stdlib.h>

enum {
    REQUEST_ID = 1,
    ASK_AGAIN_MS = 100
};

bool survey_is_checking(const struct survey *survey, const Rrun__LabReply *reply)
{
    (void)survey;
    for (size_t i = 0; i < reply->n_devices; i++)
        if (reply->devices[i]->checking)
            return true;
    return false;
}

static void settle(struct host_answer *answer)
{
    struct survey *survey = answer->survey;
    if (survey->on_round)
        watch_after(&answer->again, survey->round_ms);
    if (answer->is_settled)
        return;
    answer->is_settled = true;
    array_each(each, &survey->answers)
        if (!each->is_settled)
            return;
    watch_soon(&survey->round);
}

static void on_round(void *context)
{
    struct survey *survey = context;
    if (survey->on_round && survey->on_round(survey))
        watch_after(&survey->round, survey->round_ms);
    else
        loop_quit();
}

static void ask(void *context)
{
    struct host_answer *answer = context;
    Rrun__LabRequest request = answer->survey->request;
    /* A change is asked for only once. */
    if (answer->reply && request.action > RRUN__LAB_REQUEST__ACTION__DOCTOR) {
        rrun__lab_request__init(&request);
        request.action = RRUN__LAB_REQUEST__ACTION__STATUS;
    }
    answer->asked_ms = clock_wall_ms();
    runner_link_send(answer->link, REQUEST_ID, &request);
}

static int take_reply(struct host_answer *answer, const struct frame *frame, struct error *err)
{
    arena_clear(&answer->arena);
    const Rrun__LabReply *reply = answer->reply = frame_unpack(frame, &answer->arena, err);
    if (!reply)
        return -1;
    for (size_t i = 0; i < reply->n_devices; i++)
        if (!reply->devices[i]->device)
            return error_set(err, 0, "the agent's reply lacks a device's description");
    free(answer->fault);
    answer->fault = NULL;
    answer->hello = answer->link->hello;
    answer->answered_ms = clock_wall_ms();
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct host_answer *answer = context;
    const struct survey *survey = answer->survey;
    if (frame->type != RRUN__FRAME__LAB_REPLY)
        return 0;
    if (take_reply(answer, frame, err) < 0)
        return -1;
    if (!answer->first_reply_ms)
        answer->first_reply_ms = clock_ms();
    bool is_patient =
        !survey->patience_ms || clock_ms() < answer->first_reply_ms + survey->patience_ms;
    if (is_patient && !answer->reply->refusal.len && survey->is_pending &&
        survey->is_pending(survey, answer->reply))
        watch_after(&answer->again, ASK_AGAIN_MS);
    else
        settle(answer);
    return 0;
}

static void on_lost(void *context, const struct error *err)
{
    struct host_answer *answer = context;
    watch_stop(&answer->again);
    /* A final answer stands. Its Hello lives as long as the host does. */
    if (answer->is_settled && !answer->survey->on_round)
        return;
    free(answer->fault);
    answer->fault = xstrdup(err->text);
    answer->hello = NULL;
    answer->reply = NULL;
    runner_link_close(answer->link);
    answer->link = NULL;
    settle(answer);
}

static void ask_or_dial(void *context)
{
    static const struct runner_link_handlers handlers = { ask, on_frame, on_lost };
    struct host_answer *answer = context;
    if (answer->link)
        ask(answer);
    else
        answer->link = runner_link_open(answer->address, &handlers, answer);
}

int survey_run(struct survey *survey, struct error *err)
{
    if (!survey->addresses.list.count)
        return error_set(err, 0, "there is no host to ask");
    array_each(address, &survey->addresses.list)
        array_push(
            &survey->answers,
            (struct host_answer){ .name = address->name, .survey = survey, .address = address });
    watch_init_timer(&survey->round, on_round, survey);
    array_each(answer, &survey->answers) {
        watch_init_timer(&answer->again, ask_or_dial, answer);
        ask_or_dial(answer);
    }
    loop_run();
    return 0;
}

void survey_clear(struct survey *survey)
{
    array_each(answer, &survey->answers) {
        runner_link_close(answer->link);
        watch_clear(&answer->again);
        arena_clear(&answer->arena);
        free(answer->fault);
    }
    free(survey->answers.items);
    watch_clear(&survey->round);
    addresses_clear(&survey->addresses);
}

int survey_report_trouble(const struct survey *survey)
{
    int status = 0;
    array_each(answer, &survey->answers) {
        const Rrun__LabReply *reply = answer->reply;
        if (!reply) {
            say("cannot reach %s: %s", answer->name, answer->fault);
            status = EXIT_OWN_FAILURE;
            continue;
        }
        if (reply->refusal.len) {
            say("%s: %s", answer->name, text_of(reply->refusal));
            status = LARGER(status, EXIT_DECLINED);
        }
        for (size_t i = 0; i < reply->n_warnings && !survey->quiet; i++)
            say("%s: %s", answer->name, text_of(reply->warnings[i]));
    }
    return status;
}
