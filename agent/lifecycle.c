#include "agent/lifecycle.h"

#include "agent/server/local_gate.h"
#include "agent/service_manager.h"
#include "base/fd.h"
#include "base/log.h"

#include <signal.h>
#include <sys/wait.h>

enum {
    LINGER_MS = 1000, /* for the last results to be read; closing at once could reset the stream */
    STOP_DEADLINE_MS = 6000
};

void lifecycle_check_finished(void *context)
{
    struct lifecycle *lifecycle = context;
    if ((!lifecycle->stopping && !policy_is_stopping(lifecycle->policy)) ||
        jobs_are_running(lifecycle->jobs))
        return;
    if (lifecycle->stopping)
        loop_quit();
    else if (connections_are_none(lifecycle->connections))
        watch_soon(&lifecycle->linger);
    else if (!lifecycle->linger.armed)
        watch_after(&lifecycle->linger, LINGER_MS);
}

/* Drops every connection, and ends the loop once their tests are gone. */
static void stop(void *context)
{
    struct lifecycle *lifecycle = context;
    if (lifecycle->stopping)
        return;
    lifecycle->stopping = true;
    connections_shut(lifecycle->connections);
    watch_after(&lifecycle->stop_deadline, STOP_DEADLINE_MS);
    lifecycle_check_finished(lifecycle);
}

void lifecycle_on_connection_closed(void *context)
{
    struct lifecycle *lifecycle = context;
    if (!lifecycle->config->is_daemon)
        stop(lifecycle);
    lifecycle_check_finished(lifecycle);
}

static bool daemon_has_started(const struct agent_config *config)
{
    auto_close int fd = -1;
    struct error ignored;
    return !config->is_daemon && !config->granted &&
           (local_gate_dial(config, &fd, &ignored) < 0 || fd >= 0);
}

int lifecycle_admit_session(void *context, struct error *err)
{
    struct lifecycle *lifecycle = context;
    if (state_is_lost(lifecycle->state)) {
        lifecycle->lost_state = true;
        watch_soon(&lifecycle->linger);
        return error_set(err, 0, "the agent's state folder was removed");
    }
    if (policy_is_stopping(lifecycle->policy) || !daemon_has_started(lifecycle->config))
        return 0;
    if (!jobs_are_running(lifecycle->jobs))
        return error_set(err, 0, "a daemon has started on this host");
    policy_stop_admitting(lifecycle->policy);
    return 0;
}

static void on_terminate(void *context)
{
    struct lifecycle *lifecycle = context;
    if (!lifecycle->config->is_daemon || policy_is_stopping(lifecycle->policy) ||
        !jobs_are_running(lifecycle->jobs)) {
        stop(lifecycle);
        return;
    }
    say("stopping once the running tests have ended; another SIGTERM kills them");
    service_manager_say_finishing();
    policy_stop_admitting(lifecycle->policy);
}

static void on_hang_up(void *context)
{
    struct lifecycle *lifecycle = context;
    if (lifecycle->config->is_daemon)
        lifecycle->on_reload(lifecycle->context);
    else
        stop(lifecycle);
}

static void on_child(void *context)
{
    struct lifecycle *lifecycle = context;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        health_on_child(&lifecycle->policy->health, pid, status);
}

static void on_stop_deadline(void *context)
{
    (void)context;
    loop_quit();
}

void lifecycle_open(struct lifecycle *lifecycle)
{
    watch_init_timer(&lifecycle->linger, stop, lifecycle);
    watch_init_timer(&lifecycle->stop_deadline, on_stop_deadline, lifecycle);
}

void lifecycle_take_signals(struct lifecycle *lifecycle)
{
    watch_signal(&lifecycle->signals[0], SIGTERM, on_terminate, lifecycle);
    watch_signal(&lifecycle->signals[1], SIGINT, stop, lifecycle);
    watch_signal(&lifecycle->signals[2], SIGHUP, on_hang_up, lifecycle);
    watch_signal(&lifecycle->signals[3], SIGCHLD, on_child, lifecycle);
    on_child(lifecycle); /* for probes that have ended already */
}

void lifecycle_close(struct lifecycle *lifecycle)
{
    for (size_t i = 0; i < COUNT_OF(lifecycle->signals); i++)
        watch_clear(&lifecycle->signals[i]);
    watch_clear(&lifecycle->linger);
    watch_clear(&lifecycle->stop_deadline);
}
