#include "agent/server/session.h"

#include "agent/records/requests.h"
#include "base/units.h"

enum {
    SESSIONS_MAX = 16384
};

struct session {
    struct caller caller;
    struct supplier *supplier;
    struct trees *trees;
    struct demand_session *demand;
    struct record_requests *record_requests;
    struct jobs jobs;
    UT_hash_handle hh;
};

static void on_tree_settled(void *context, struct tree *tree)
{
    jobs_on_tree_settled(context, tree);
}

static struct session *add_session(struct sessions *sessions, uint32_t number)
{
    const struct session_services *services = sessions->services;
    struct account *account = sessions->peer->account;
    struct session *session = xalloc(sizeof *session);
    struct caller *caller = &session->caller;
    *caller = (struct caller){ .flows = sessions->flows,
                               .session = number,
                               .workers = account->workers,
                               .held_bytes = &account->held_bytes,
                               .user = account->user.name };
    session->supplier = supplier_new(services->trees.cache->transfers, caller);
    session->trees =
        trees_new(&services->trees, caller, session->supplier, on_tree_settled, &session->jobs);
    session->demand = demand_session_new(services->demand, caller, session->supplier);
    session->record_requests = record_requests_new(services->records, caller);
    session->jobs =
        (struct jobs){ services->jobs, caller, sessions->peer, session->trees, session->demand };
    session->jobs.jit = jit_call_new(services->jit, caller, account->user.name);
    HASH_ADD(hh, sessions->by_number, caller.session, sizeof number, session);
    return session;
}

static void end_session(struct sessions *sessions, struct session *session)
{
    HASH_DEL(sessions->by_number, session);
    jobs_abandon(&session->jobs);
    jit_call_free(session->jobs.jit);
    record_requests_free(session->record_requests);
    demand_session_free(session->demand);
    trees_free(session->trees);
    supplier_free(session->supplier);
    free(session);
}

static struct session *find_session(const struct sessions *sessions, uint32_t number)
{
    struct session *session;
    HASH_FIND(hh, sessions->by_number, &number, sizeof number, session);
    return session;
}

bool sessions_have(const struct sessions *sessions, uint32_t number)
{
    return find_session(sessions, number) != NULL;
}

static int route(struct session *session, const struct frame *frame, struct error *err)
{
    if (jit_wants(frame))
        return jit_on_frame(session->jobs.jit, frame, err);
    switch (frame->type) {
    case RRUN__FRAME__TREE:
        return trees_on_part(session->trees, frame, err);
    case RRUN__FRAME__FORGET:
        return trees_on_forget(session->trees, frame, err);
    case RRUN__FRAME__PACKED:
        return supplier_on_packed(session->supplier, frame, err);
    case RRUN__FRAME__OFFER:
        return supplier_on_offer(session->supplier, frame, err);
    case RRUN__FRAME__LISTING:
        return demand_on_listing(session->demand, frame, err);
    case RRUN__FRAME__START:
        return jobs_on_start(&session->jobs, frame, err);
    case RRUN__FRAME__SIGNAL:
    case RRUN__FRAME__RESIZE:
    case RRUN__FRAME__DEADLINE:
    case RRUN__FRAME__PARTNERS:
    case RRUN__FRAME__CANCEL:
        return jobs_on_order(&session->jobs, frame, err);
    case RRUN__FRAME__RECORD_REQUEST:
        return record_requests_on_frame(session->record_requests, frame, err);
    default:
        break;
    }
    if (flows_want(frame))
        return flows_on_frame(session->caller.flows, frame, err);
    const ProtobufCMessageDescriptor *known = message_descriptor(frame->type);
    return known ? error_set(err, 0, "a controller may not send %s here", known->short_name) : 0;
}

int sessions_on_frame(struct sessions *sessions, const struct frame *frame, struct error *err)
{
    struct session *session = find_session(sessions, frame->session);
    if (frame->type == RRUN__FRAME__CLOSE) {
        if (session)
            end_session(sessions, session);
        return 0;
    }
    if (!session && HASH_COUNT(sessions->by_number) >= SESSIONS_MAX)
        return error_set(err, 0, "a connection may have at most %d sessions", SESSIONS_MAX);
    const struct account *account = sessions->peer->account;
    size_t before_bytes = account->held_bytes;
    if (route(session ? session : add_session(sessions, frame->session), frame, err) < 0)
        return -1;
    /* A user may have several connections. Only one that adds to the excess is at fault. */
    if (account->held_bytes > LARGER(before_bytes, account->most_held_bytes))
        return error_set(
            err, 0,
            "a user's jobs, lists of files and uploads may take at most %s of this "
            "runner's memory\nmake fewer calls at once, or use --root instead of --send",
            units_show_size(account->most_held_bytes).text);
    return 0;
}

void sessions_clear(struct sessions *sessions)
{
    while (sessions->by_number)
        end_session(sessions, sessions->by_number);
}
