/* rrun shell: a terminal in the very sandbox that a test would get. */
#include "controller/cli/program.h"

#include <unistd.h>

static int run(const struct call *call, struct error *err)
{
    if (call->operands.count)
        return misused(err, "shell takes no program\nfor a program on a terminal, use 'rrun -t %s'",
                       call->operands.items[0]);
    auto_strings struct strings env = { 0 };
    strings_add_all(&env, &call->options.env);
    program_pass_terminal_type(&env);
    const char *words[] = { "/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh",
                            NULL };
    struct program program = { .request = { .name = "shell", .words = words },
                               .wants_terminal = isatty(STDIN_FILENO) };
    return call_run_command(call, &program, &env, err);
}

const struct command command_shell = {
    .name = "shell",
    .usage = "[OPTIONS]",
    .summary = "Open a shell in the sandbox that a test would get",
    .details = "It holds a GPU share until you leave. If stdin is no terminal, it reads commands "
               "from there.",
    .topic = TOPIC_RUN,
    .groups = FOR_HOSTS | FOR_JOBS,
    .ends_as_program = true,
    .run = run,
};
