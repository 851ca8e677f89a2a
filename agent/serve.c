#include "agent/serve.h"

#include "agent/agent.h"
#include "agent/server/local_gate.h"
#include "agent/server/metrics.h"
#include "agent/server/tls_gate.h"
#include "agent/service_manager.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/units.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void log_findings(const struct runner *runner)
{
    const struct driver_versions *versions = installed_last(runner->drivers);
    array_each(device, &runner->devices->list) {
        const char *version = versions->of_device[device - runner->devices->list.items];
        say("%s: %s, driver %s, %s", device->id, device->model ? device->model : "no model given",
            version ? version : "unknown", units_show_count(device->shares, "share").text);
    }
    if (versions->cpu.version)
        say("no GPU; the OpenCL CPU driver is %s %s", versions->cpu.name, versions->cpu.version);
    if (runner->isolation->fault)
        say("%s", runner->isolation->fault);
    array_each(hold, &runner->policy->outages.holds.list) {
        auto_buffer struct buffer text = { 0 };
        hold_describe(&runner->policy->outages.holds, hold, &text);
        say("%s", text.data);
    }
}

static int check_isolation(const struct runner *runner, struct error *err)
{
    return isolation_can_serve(runner->isolation, runner->config)
               ? 0
               : error_set(err, 0, "%s", runner->isolation->fault);
}

static int run_daemon(struct agent *agent, struct error *err)
{
    struct connections *connections = agent_connections(agent);
    const struct runner *runner = connections->runner;
    struct listener *local_gate = NULL, *metrics = NULL;
    struct tls_gate *tls_gate = NULL;
    int result = -1;
    agent_take_signals(agent);
    if (check_isolation(runner, err) == 0 && (tls_gate = tls_gate_new(connections, err)) &&
        local_gate_open(connections, &local_gate, err) == 0 &&
        (!runner->config->metrics || (metrics = metrics_listen(connections, err)))) {
        if (local_gate)
            outages_start_posting(&runner->policy->outages);
        say_with_times();
        log_findings(runner);
        if (metrics)
            say("metrics at http://%s/metrics", listener_name(metrics).text);
        dprintf(STDOUT_FILENO, "listening on %s\n", tls_gate_name(tls_gate).text);
        service_manager_say_ready();
        result = agent_run(agent, err);
    }
    listener_free(metrics);
    local_gate_close(local_gate);
    tls_gate_free(tls_gate);
    return result;
}

int serve_tls(struct agent_config *config, struct error *err)
{
    if (!config->listen || !config->identity)
        return error_set(err, 0,
                         "serve needs --listen ADDR:PORT and --identity FILE\n'rrun pki --help' "
                         "says how to make an identity");
    struct trust *trust = trust_new(config->identity, err);
    struct agent *agent = trust ? agent_new(config, trust, err) : NULL;
    int result = agent ? run_daemon(agent, err) : -1;
    if (agent)
        agent_free(agent);
    trust_free(trust);
    return result;
}

int serve_stdio(struct agent_config *config, struct error *err)
{
    if (isatty(STDIN_FILENO) || isatty(STDOUT_FILENO))
        return error_set(err, 0,
                         "stdio speaks a binary protocol to rrun, and cannot do so on a "
                         "terminal\nwith docker or kubectl, pass -i and not -t");
    /* The event loop cannot wait for a file or for /dev/null. */
    struct stat input = { 0 };
    if (fstat(STDIN_FILENO, &input) < 0 || (!S_ISFIFO(input.st_mode) && !S_ISSOCK(input.st_mode)))
        return error_set(err, 0,
                         "stdio speaks to rrun, so its input must be a pipe or a socket\n"
                         "with docker or kubectl, pass -i");
    auto_close int daemon_fd = -1;
    if (!config->granted && local_gate_dial(config, &daemon_fd, err) < 0)
        return -1;
    if (daemon_fd >= 0) {
        local_gate_relay(daemon_fd);
        return 0;
    }
    struct agent *agent = agent_new(config, NULL, err);
    if (!agent)
        return -1;
    agent_take_signals(agent);
    struct connections *connections = agent_connections(agent);
    auto_free char *name = local_user_name(geteuid());
    struct peer peer = { accounts_get(&connections->runner->policy->accounts, name),
                         .is_admin = true };
    connections_add(connections,
                    transport_from_fds(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3),
                                       fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)),
                    peer, "stdio");
    int result = agent_run(agent, err);
    agent_free(agent);
    return result;
}
