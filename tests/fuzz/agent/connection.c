/* A real agent, and a controller that says anything. The agent has no slot, so nothing runs. */
#include "../fuzz.h"

#include "agent/connection.h"
#include "base/fd.h"
#include "base/log.h"

#include <sys/socket.h>

static struct agent agent;
static struct strings words;

/* An agent starts its own program again, as the helper that makes sandboxes. */
__attribute__((constructor)) static void become_spawner_if_asked(int argc, char **argv)
{
    if (argc > 1 && string_is(argv[1], SANDBOX_SPAWNER_COMMAND))
        sandbox_spawner_main();
}

/* The linker sends calls of tls_gate_take_revoked() here, as this daemon has no port to guard. */
__typeof__(tls_gate_take_revoked) __wrap_tls_gate_take_revoked;
int __wrap_tls_gate_take_revoked(struct tls_gate *gate, const char *pem, struct error *err)
{
    (void)gate, (void)pem;
    return error_set(err, 0, "there is no TLS here");
}

static void close_agent(void)
{
    agent_close(&agent);
    agent_config_clear(&agent.config);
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
    agent.is_daemon = true;
    if (agent_config_load(&agent.config, words.items, &line, &err) < 0 ||
        agent_open(&agent, &err) < 0) {
        say("%s", err.text);
        abort();
    }
    strings_clear(&line.given);
    lifecycle_close(&agent.lifecycle); /* signals are the fuzzer's */
    queue_configure(&agent.queue, 0, agent.config.ageing_ms);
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
    struct peer peer = { lab_account(&agent.lab, "fuzzer"), .is_admin = input.size % 2 };
    connection_open(&agent, transport_from_fds(fds[0], fds[0]), peer, "a corpus");
    while (!TAILQ_EMPTY(&agent.connections)) {
        loop_quit();
        loop_run();
    }
    require(agent.job_count == 0);
    while (agent.lab.holds.list.count)
        holds_lift(&agent.lab.holds, agent.lab.holds.list.items[0].kind,
                   agent.lab.holds.list.items[0].device);
}
