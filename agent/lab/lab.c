#include "agent/lab/lab.h"

#include "agent/connection.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "proto/identity.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

struct account *lab_account(struct lab *lab, const char *name)
{
    struct account *account;
    HASH_FIND_STR(lab->accounts, name, account);
    if (account)
        return account;
    account = xalloc(sizeof *account);
    account->user.name = xstrdup(name);
    HASH_ADD_KEYPTR(hh, lab->accounts, account->user.name, strlen(name), account);
    return account;
}

void lab_log(const struct lab *lab, const char *format, ...)
{
    if (!lab->agent->is_daemon)
        return;
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    /* A name with a line break in it must not be able to forge a line. */
    for (char *line_end = text; (line_end = strchr(line_end, '\n'));)
        *line_end = ' ';
    say("%s", text);
}

static void announce_holds(struct lab *lab)
{
    uint64_t now_ms = clock_wall_ms(), next_ms = holds_expire(&lab->holds, now_ms);
    if (next_ms)
        watch_after(&lab->expiry, next_ms - now_ms);
    else
        watch_stop(&lab->expiry);
    /* A controller hears of the outage before it hears of the jobs that this ends. */
    struct connection *connection;
    TAILQ_FOREACH(connection, &lab->agent->connections, in_agent)
        connection_announce(connection);
    queue_reconsider(&lab->agent->queue);
}

static void on_expiry(void *context)
{
    announce_holds(context);
}

/* Beside the daemon's socket, where the host's other agents look for the daemon. Or NULL. */
static char *posted_holds_path(const struct agent_config *config)
{
    if (string_is(config->socket, "no") || config->granted)
        return NULL;
    return xformat("%s.holds", config->socket ? config->socket : AGENT_SOCKET_PATH);
}

static void post_holds(const struct lab *lab)
{
    struct error err;
    if (!lab->holds.list.count)
        (void)unlink(lab->posted_path);
    else if (holds_save(&lab->holds, lab->posted_path, lab->boot_id, &err) < 0)
        lab_log(lab, "drains and reservations will bind nobody while the daemon is down: %s",
                err.text);
}

void lab_post_holds(struct lab *lab)
{
    lab->is_posting = true;
    post_holds(lab);
}

void lab_on_holds_changed(struct lab *lab)
{
    announce_holds(lab);
    struct error err;
    bool failed =
        lab->holds_path && holds_save(&lab->holds, lab->holds_path, lab->boot_id, &err) < 0;
    free(lab->save_fault);
    lab->save_fault =
        failed ? xformat("drains and reservations will not survive a restart: %s", err.text) : NULL;
    if (failed)
        lab_log(lab, "%s", lab->save_fault);
    if (lab->is_posting)
        post_holds(lab);
}

/* If unkillable processes hold every slot, waiting for one is hopeless. */
static void count_stuck_jobs(struct lab *lab)
{
    const struct queue *queue = &lab->agent->queue;
    unsigned count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &queue->running, in_queue)
        count += ticket->stuck;
    if (count == lab->stuck_count)
        return;
    lab->stuck_count = count;
    struct hold hold = { RRUN__OUTAGE__KIND__QUARANTINED, WHOLE_HOST, .transient = true };
    if (count >= queue->slots.total || (count && queue->slots.host_taken))
        holds_put(&lab->holds, hold, NULL, "processes that survived SIGKILL hold all of its slots");
    else
        holds_lift(&lab->holds, hold.kind, hold.device);
    announce_holds(lab);
}

static void before_pass(void *context)
{
    struct lab *lab = context;
    if (lab->stuck_count)
        count_stuck_jobs(lab);
    health_advance(&lab->health);
}

static bool admits(void *context, const struct ticket *ticket, device_set *ret_closed,
                   struct error *why)
{
    const struct lab *lab = context;
    return holds_admit(&lab->holds, ticket->turn.user->name, &ticket->claim, ret_closed, why);
}

struct queue_rules lab_queue_rules(struct lab *lab)
{
    return (struct queue_rules){ admits, before_pass, lab };
}

int lab_open(struct lab *lab, struct agent *agent, struct error *err)
{
    *lab = (struct lab){ .agent = agent, .holds.devices = &agent->devices };
    watch_init_timer(&lab->expiry, on_expiry, lab);
    lab->holds_path = agent->is_daemon ? path_join(agent->state.path, "holds") : NULL;
    lab->posted_path = posted_holds_path(&agent->config);
    lab->boot_id = file_read_line(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
    if (!lab->boot_id)
        lab->boot_id = xstrdup("unknown");
    const char *path = agent->is_daemon ? lab->holds_path : lab->posted_path;
    if (path && holds_load(&lab->holds, path, lab->boot_id, err) < 0)
        return -1;
    array_each(hold, &lab->holds.list)
        hold->borrowed = !agent->is_daemon;
    health_open(&lab->health, agent);
    health_review(&lab->health);
    announce_holds(lab);
    return 0;
}

void lab_close(struct lab *lab)
{
    health_close(&lab->health);
    watch_clear(&lab->expiry);
    holds_clear(&lab->holds);
    struct account *account = lab->accounts;
    HASH_CLEAR(hh, lab->accounts);
    while (account) {
        struct account *next = account->hh.next;
        free(account->user.name);
        free(account);
        account = next;
    }
    free(lab->holds_path);
    free(lab->posted_path);
    free(lab->boot_id);
    free(lab->save_fault);
}

int lab_admit(const struct session *session, const Rrun__Start *start, struct ticket *ticket,
              struct error *err)
{
    const struct peer *peer = &connection_of(session)->peer;
    int64_t most = session->agent->config.max_priority;
    if (start->priority > most && !peer->is_admin)
        return error_set(err, 0,
                         "--priority %d is over this runner's limit of %" PRId64 "\n"
                         "only an admin may go higher",
                         start->priority, most);
    /* A kept connection can outlive its certificate. */
    if (peer->certificate && X509_cmp_current_time(X509_get0_notAfter(peer->certificate)) < 0)
        return error_set(err, 0,
                         "your certificate has expired\nmake a new one with 'rrun pki issue'");
    ticket->turn = (struct turn){ &peer->account->user, start->priority, start->in_suite };
    ticket->name = text_of(start->name.len ? start->name : start->program);
    ticket->probe = start->probe;
    return 0;
}

void lab_on_job_started(struct lab *lab, const struct ticket *ticket, const char *job_name)
{
    if (!lab->agent->is_daemon)
        return;
    auto_strings struct strings ids = { 0 };
    devices_name(&lab->agent->devices, ticket->claim.held, &ids);
    auto_free char *list = strings_join(&ids, ",");
    lab_log(lab, "job %s: %s runs %.200s%s%s", job_name, ticket->turn.user->name, ticket->name,
            ids.count ? " on " : "", list);
}

static enum job_end classify_end(const struct sandbox_result *result)
{
    switch (result->outcome) {
    case SANDBOX_ENDED:
        return result->wait_status ? JOB_FAILED : JOB_PASSED;
    case SANDBOX_TIMED_OUT:
        return JOB_TIMED_OUT;
    case SANDBOX_OUT_OF_MEMORY:
        return JOB_OUT_OF_MEMORY;
    default:
        return JOB_BROKE;
    }
}

void lab_on_job_ended(struct lab *lab, struct ticket *ticket, const struct sandbox_result *result)
{
    struct account *account = lab_account(lab, ticket->turn.user->name);
    account->job_count++;
    account->busy_ms += clock_ms() - ticket->state_since_ms;
    lab->job_ends[classify_end(result)]++;
    ticket->stuck = result->survived_kill;
    health_on_job_ended(&lab->health, ticket, result->outcome == SANDBOX_TIMED_OUT);
    if (ticket->stuck) {
        count_stuck_jobs(lab);
        agent_check_finished(lab->agent);
    }
}
