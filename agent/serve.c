#include "agent/serve.h"

#include "agent/access/local_gate.h"
#include "agent/connection.h"
#include "agent/lab/metrics.h"
#include "agent/service_manager.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/units.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void log_findings(const struct agent *agent)
{
    array_each(device, &agent->devices.list)
        say("%s: %s, driver %s, %s", device->id, device->model ? device->model : "no model given",
            device->driver ? device->driver : "unknown",
            units_show_count(device->shares, "share").text);
    if (agent->cpu_driver.version)
        say("no GPU; the OpenCL CPU driver is %s %s", agent->cpu_driver.name,
            agent->cpu_driver.version);
    if (agent->isolation_fault)
        say("%s", agent->isolation_fault);
    array_each(hold, &agent->lab.holds.list) {
        auto_buffer struct buffer text = { 0 };
        hold_describe(&agent->lab.holds, hold, &text);
        say("%s", text.data);
    }
}

static int check_isolation(const struct agent *agent, struct error *err)
{
    if (!agent->isolation_fault || strings_contain(&agent->config.allow, "no-namespaces") ||
        strings_contain(&agent->config.allow, "off"))
        return 0;
    return error_set(
        err, 0, "%s\na daemon takes such tests only with 'allow = no-namespaces' in its config",
        agent->isolation_fault);
}

static int run_daemon(struct agent *agent, struct error *err)
{
    struct listener *local_gate = NULL, *metrics = NULL;
    bool is_open = (agent->tls_gate = tls_gate_new(agent, err)) &&
                   local_gate_open(agent, &local_gate, err) == 0 &&
                   (!agent->config.metrics || (metrics = metrics_listen(agent, err)));
    if (is_open) {
        if (local_gate)
            lab_post_holds(&agent->lab);
        log_findings(agent);
        if (metrics)
            say("metrics at http://%s/metrics", listener_name(metrics).text);
        dprintf(STDOUT_FILENO, "listening on %s\n", tls_gate_name(agent->tls_gate).text);
        service_manager_say_ready();
        loop_run();
    }
    listener_free(metrics);
    local_gate_close(local_gate);
    tls_gate_free(agent->tls_gate);
    if (agent->lifecycle.lost_state)
        return error_set(err, 0, "the state folder %s was removed", agent->state.path);
    return is_open ? 0 : -1;
}

int serve_tls(struct agent *agent, struct error *err)
{
    const struct agent_config *config = &agent->config;
    if (!config->listen || !config->identity)
        return error_set(err, 0,
                         "serve needs --listen ADDR:PORT and --identity FILE\n'rrun pki --help' "
                         "says how to make an identity");
    agent->is_daemon = true;
    if (!(agent->tls = tls_context_new(config->identity, TLS_RUNNER, err)))
        return -1;
    int result =
        agent_open(agent, err) < 0 || check_isolation(agent, err) < 0 ? -1 : run_daemon(agent, err);
    agent_close(agent);
    tls_context_free(agent->tls);
    return result;
}

int serve_stdio(struct agent *agent, struct error *err)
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
    if (!agent->config.granted && local_gate_dial(&agent->config, &daemon_fd, err) < 0)
        return -1;
    if (daemon_fd >= 0) {
        local_gate_relay(daemon_fd);
        return 0;
    }
    int result = agent_open(agent, err);
    if (result == 0) {
        auto_free char *name = local_user_name(geteuid());
        connection_open(agent,
                        transport_from_fds(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3),
                                           fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)),
                        (struct peer){ lab_account(&agent->lab, name), .is_admin = true }, "stdio");
        loop_run();
    }
    agent_close(agent);
    return result;
}
