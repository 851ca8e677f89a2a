#include "agent/lifecycle.h"

#include "agent/access/local_gate.h"
#include "agent/connection.h"
#include "agent/service_manager.h"
#include "base/fd.h"
#include "base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    LINGER_MS = 1000, /* for the last results to be read; closing at once could reset the stream */
    STOP_DEADLINE_MS = 6000
};

static bool has_live_jobs(const struct agent *agent)
{
    size_t stuck_count = 0;
    const struct ticket *ticket;
    TAILQ_FOREACH(ticket, &agent->queue.running, in_queue)
        stuck_count += ticket->stuck;
    return agent->job_count > stuck_count;
}

void agent_stop(struct agent *agent)
{
    struct lifecycle *lifecycle = &agent->lifecycle;
    if (lifecycle->stopping)
        return;
    lifecycle->stopping = true;
    while (!TAILQ_EMPTY(&agent->connections))
        connection_close(TAILQ_FIRST(&agent->connections), "the agent is stopping");
    watch_after(&lifecycle->stop_deadline, STOP_DEADLINE_MS);
    agent_check_finished(agent);
}

void agent_check_finished(struct agent *agent)
{
    struct lifecycle *lifecycle = &agent->lifecycle;
    if ((!lifecycle->stopping && !lifecycle->finishing) || has_live_jobs(agent))
        return;
    if (lifecycle->stopping)
        loop_quit();
    else if (TAILQ_EMPTY(&agent->connections))
        watch_soon(&lifecycle->linger);
    else if (!lifecycle->linger.armed)
        watch_after(&lifecycle->linger, LINGER_MS);
}

/* Takes no more tests, and stops once the running ones have ended. */
static void finish(struct agent *agent)
{
    agent->lifecycle.finishing = true;
    holds_put(&agent->lab.holds,
              (struct hold){ RRUN__OUTAGE__KIND__STOPPING, WHOLE_HOST, .transient = true }, NULL,
              NULL);
    lab_on_holds_changed(&agent->lab);
}

static bool daemon_has_started(const struct agent *agent)
{
    auto_close int fd = -1;
    struct error ignored;
    return !agent->is_daemon && !agent->config.granted &&
           (local_gate_dial(&agent->config, &fd, &ignored) < 0 || fd >= 0);
}

int agent_check_current(struct agent *agent, struct error *err)
{
    struct stat info;
    if (fstat(agent->state.work_fd, &info) == 0 && !info.st_nlink) {
        agent->lifecycle.lost_state = true;
        watch_soon(&agent->lifecycle.linger);
        return error_set(err, 0, "the agent's state folder was removed");
    }
    if (agent->lifecycle.finishing || !daemon_has_started(agent))
        return 0;
    if (!has_live_jobs(agent))
        return error_set(err, 0, "a daemon has started on this host");
    finish(agent);
    return 0;
}

static void free_old_configs(struct lifecycle *lifecycle)
{
    array_each(config, &lifecycle->old_configs)
        agent_config_clear(config);
    lifecycle->old_configs.count = 0;
}

void agent_on_job_gone(struct agent *agent)
{
    if (--agent->job_count == 0)
        free_old_configs(&agent->lifecycle);
    agent_check_finished(agent);
}

static void on_stop(void *context)
{
    agent_stop(context);
}

static void on_terminate(void *context)
{
    struct agent *agent = context;
    if (!agent->is_daemon || agent->lifecycle.finishing || !has_live_jobs(agent)) {
        agent_stop(agent);
        return;
    }
    say("stopping once the running tests have ended; another SIGTERM kills them");
    service_manager_say_finishing();
    finish(agent);
}

static void on_hang_up(void *context)
{
    struct agent *agent = context;
    if (!agent->is_daemon) {
        agent_stop(agent);
        return;
    }
    struct agent_config fresh = { 0 }, old = agent->config;
    struct error err;
    if (agent_config_reload(&old, &fresh, &err) < 0) {
        say("the old config stays in use: %s", err.text);
        agent_config_clear(&fresh);
        tls_gate_reload(agent->tls_gate);
        return;
    }
    auto_strings struct strings deferred = { 0 };
    agent_config_keep_fixed(&old, &fresh, &deferred);
    agent->config = fresh;
    array_push(&agent->lifecycle.old_configs, old);
    if (!agent->job_count)
        free_old_configs(&agent->lifecycle);
    tls_gate_reload(agent->tls_gate);
    agent_take_config(agent, &deferred);
    struct connection *connection;
    TAILQ_FOREACH(connection, &agent->connections, in_agent)
        connection_say_hello(connection);
    auto_free char *names = strings_join(&deferred, ", ");
    say("reloaded the config%s%s", deferred.count ? "; only a restart changes " : "", names);
}

static void on_child(void *context)
{
    struct agent *agent = context;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        health_on_child(&agent->lab.health, pid, status);
}

static void on_stop_deadline(void *context)
{
    (void)context;
    loop_quit();
}

void lifecycle_open(struct agent *agent)
{
    struct lifecycle *lifecycle = &agent->lifecycle;
    watch_signal(&lifecycle->signals[0], SIGTERM, on_terminate, agent);
    watch_signal(&lifecycle->signals[1], SIGINT, on_stop, agent);
    watch_signal(&lifecycle->signals[2], SIGHUP, on_hang_up, agent);
    watch_signal(&lifecycle->signals[3], SIGCHLD, on_child, agent);
    watch_init_timer(&lifecycle->linger, on_stop, agent);
    watch_init_timer(&lifecycle->stop_deadline, on_stop_deadline, agent);
}

void lifecycle_close(struct lifecycle *lifecycle)
{
    for (size_t i = 0; i < COUNT_OF(lifecycle->signals); i++)
        watch_clear(&lifecycle->signals[i]);
    watch_clear(&lifecycle->linger);
    watch_clear(&lifecycle->stop_deadline);
    free_old_configs(lifecycle);
    free(lifecycle->old_configs.items);
}
