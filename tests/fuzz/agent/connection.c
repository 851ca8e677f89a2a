/* A real agent, and a controller that says anything. The agent has no slot, so nothing runs. */
#include "../fuzz.h"

#include "agent/agent.h"
#include "base/fd.h"
#include "base/log.h"

#include <sys/socket.h>

static struct agent_config agent_config;
static struct agent *agent;
static struct strings words;

/* An agent starts its own program again, as the helper that makes sandboxes. */
__attribute__((constructor)) static void become_spawner_if_asked(int argc, char **argv)
{
    if (argc > 1 && string_is(argv[1], SANDBOX_SPAWNER_COMMAND))
        sandbox_spawner_main();
}

static void close_agent(void)
{
    agent_free(agent);
    agent_config_clear(&agent_config);
    strings_clear(&words);
}

static void open_agent(void)
{
    static const char config[] = "[agent]\ncache-size = 1M\n[device gpu0]\nnodes = /dev/null\n";
    strings_format(&words, "--config=%s",
                   input_save((struct input){ config, strlen(config) }, "agent.conf"));
    strings_format(&words, "--state=%s/state", scratch);
    struct command_line line = { .tags = FOR_SERVE };
    struct error err;
    if (agent_config_load(&agent_config, words.items, &line, &err) < 0 ||
        !(agent = agent_new(&agent_config, NULL, &err))) {
        say("%s", err.text);
        abort();
    }
    strings_clear(&line.given);
    queue_configure(agent_connections(agent)->runner->queue, 0, agent_config.ageing_ms);
    require(atexit(close_agent) == 0);
}

FUZZ_TARGET(agent)
{
    if (!words.count)
        open_agent();
    int fds[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0);
    auto_close int controller_fd = fds[1];
    require(send(controller_fd, input.text, input.size, MSG_DONTWAIT) >= 0);
    require(shutdown(controller_fd, SHUT_WR) == 0);
    struct connections *connections = agent_connections(agent);
    struct policy *policy = connections->runner->policy;
    struct peer peer = { accounts_get(&policy->accounts, "fuzzer"), .is_admin = input.size % 2 };
    connections_add(connections, transport_from_fds(fds[0], fds[0]), peer, "a corpus");
    while (!connections_are_none(connections)) {
        loop_quit();
        loop_run();
    }
    accounts_finish_work(&policy->accounts);
    workers_finish(policy->lane);
    require(!jobs_are_running(connections->services->jobs));
    struct holds *holds = &policy->outages.holds;
    while (holds->list.count)
        holds_lift(holds, holds->list.items[0].kind, holds->list.items[0].device);
}
