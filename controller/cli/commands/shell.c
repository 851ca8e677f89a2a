/* rrun shell: a terminal in the very sandbox that a test would get. */
#include "controller/cli/settings.h"
#include "controller/program/program.h"

#include <unistd.h>

static int run(struct call *call, struct error *err)
{
    if (call->operands.count) {
        error_format(err, 0,
                     "shell takes no program\nfor a program on a terminal, use 'rrun -t %s'",
                     call->operands.items[0]);
        return COMMAND_MISUSED;
    }
    program_pass_terminal_type(call);
    struct planner *planner = call_new_planner(call, false, err);
    if (!planner)
        return COMMAND_MISUSED;
    const char *words[] = { "/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh",
                            NULL };
    struct program program = { .request = { .name = "shell", .words = words },
                               .wants_terminal = isatty(STDIN_FILENO) };
    int status = program_run(call, planner, &program, err);
    planner_free(planner);
    return status;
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
