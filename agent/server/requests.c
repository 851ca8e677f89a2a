#include "agent/server/requests.h"

#include "agent/server/actions.h"
#include "agent/server/checkup.h"
#include "agent/server/status.h"

enum {
    UNANSWERED_PER_USER_MAX = 4096
};

struct lab_request {
    struct lab_requests *owner; /* NULL once its connection has closed */
    struct account *account;
    uint32_t session, id;
    Rrun__LabRequest__Action action;
    char *refusal;
    Rrun__Ledger *ledger;
    TAILQ_ENTRY(lab_request) in_owner;
};

static void send_reply(const struct lab_requests *requests, const struct lab_request *request)
{
    auto_arena struct arena arena = { 0 };
    Rrun__LabReply reply = RRUN__LAB_REPLY__INIT;
    reply.refusal = bytes_of(request->refusal);
    reply.ledger = request->ledger;
    if (request->action == RRUN__LAB_REQUEST__ACTION__QUEUE)
        status_list_jobs(requests->runner, &reply, &arena);
    if (request->action == RRUN__LAB_REQUEST__ACTION__DOCTOR)
        checkup_run(requests->runner, requests->peer, &reply, &arena);
    status_fill(requests->runner, requests->peer, &reply, &arena);
    link_send(requests->link, request->session, request->id, &reply);
}

static void answer(void *context)
{
    struct lab_request *request = context;
    if (request->owner) {
        send_reply(request->owner, request);
        TAILQ_REMOVE(&request->owner->unanswered, request, in_owner);
    }
    request->account->request_count--;
    free(request->refusal);
    free(request);
}

static void on_list_taken(void *context, const struct error *err)
{
    struct lab_request *request = context;
    request->refusal = err ? xstrdup(err->text) : NULL;
    answer(request);
}

static void on_ledger_read(void *context, Rrun__Ledger *ledger)
{
    struct lab_request *request = context;
    request->ledger = ledger;
    answer(request);
}

/* The lane works in order, so its reaching this shows that all earlier files are written. */
static void reach_end_of_lane(void *context)
{
    (void)context;
}

int lab_requests_on_frame(struct lab_requests *requests, const struct frame *frame,
                          struct error *err)
{
    const struct runner *runner = requests->runner;
    struct account *account = requests->peer->account;
    auto_arena struct arena arena = { 0 };
    const Rrun__LabRequest *asked = frame_unpack(frame, &arena, err);
    if (!asked)
        return -1;
    if (account->request_count == UNANSWERED_PER_USER_MAX)
        return error_set(err, 0, "a user may wait for at most %d replies", UNANSWERED_PER_USER_MAX);
    struct lab_request *request = xalloc(sizeof *request);
    *request = (struct lab_request){ requests, account, frame->session, frame->id, asked->action };
    TAILQ_INSERT_TAIL(&requests->unanswered, request, in_owner);
    account->request_count++;

    kernel_log_catch_up(&runner->policy->health.kernel_log);
    if (actions_carry_out(runner, requests->peer, asked, err) < 0)
        request->refusal = xstrdup(err->text);
    if (asked->action == RRUN__LAB_REQUEST__ACTION__REVOKE && !request->refusal && runner->trust)
        trust_take_revoked(runner->trust, text_of(asked->revoked), on_list_taken, request);
    else if (asked->action == RRUN__LAB_REQUEST__ACTION__STATUS && asked->usage_ms &&
             runner->policy->meter)
        meter_read(runner->policy->meter, asked->usage_ms, on_ledger_read, request);
    else if (workers_are_idle(runner->policy->lane))
        answer(request);
    else
        work_submit(runner->policy->lane, reach_end_of_lane, answer, request);
    return 0;
}

void lab_requests_init(struct lab_requests *requests, const struct runner *runner,
                       const struct peer *peer, struct link *link)
{
    *requests = (struct lab_requests){ runner, peer, link };
    TAILQ_INIT(&requests->unanswered);
}

void lab_requests_clear(struct lab_requests *requests)
{
    struct lab_request *request;
    TAILQ_FOREACH(request, &requests->unanswered, in_owner)
        request->owner = NULL;
}
