/* rrun: runs test programs on other machines' GPUs. */
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/process.h"
#include "controller/cli/help.h"
#include "controller/links/child.h"
#include "controller/links/slurm/lease.h"
#include "controller/links/ssh/ssh.h"
#include "controller/program/program.h"

#include <signal.h>
#include <stdio.h>

static const struct {
    const char *mode;
    int (*run)(char **arguments); /* there are at least two */
} children[] = {
    { CHILD_SSH, ssh_child_main },
    { CHILD_COMMAND, child_command_main },
    { CHILD_LEASE, lease_guard_main },
};

static const struct command *find_command(const char *word)
{
    for (const struct command *const *command = commands; *command; command++)
        if (word ? string_is((*command)->name, word) : !(*command)->name)
            return *command;
    return NULL;
}

static int print_help(const struct command *command)
{
    auto_buffer struct buffer text = { 0 };
    help_describe(command, &text);
    return fputs(buffer_text(&text), stdout) < 0 ? EXIT_OWN_FAILURE : 0;
}

static int run(const struct command *command, char **argv, char **words)
{
    struct call call = { .argv = argv, .commands = commands };
    struct error err;
    bool wants_help = false;
    int status = call_open(&call, command, words, &wants_help, &err) < 0 ? COMMAND_MISUSED
                 : wants_help                                            ? print_help(command)
                              : command->run(&call, &err);
    if (status < 0)
        say_fault(call.options.fault_log, "%s", err.text);
    call_close(&call);
    loop_free();
    /* Slurm is asked for its nodes while the hosts are still being read. */
    if (status == COMMAND_MISUSED && !command->ends_as_program && err.code != EHOSTUNREACH)
        return EXIT_USAGE;
    return status < 0 ? EXIT_OWN_FAILURE : status;
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 3 && i < COUNT_OF(children); i++)
        if (string_is(argv[1], children[i].mode))
            return children[i].run(argv + 2);
    int answer;
    if (ssh_helper_main(argc, argv, &answer))
        return answer;
    say_as("rrun");
    fd_fill_standard();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const char *first = argc > 1 ? argv[1] : "";
    if (string_is(first, "--version"))
        return puts("rrun " RRUN_VERSION) < 0;
    if (string_is(first, "help")) {
        const struct command *topic = find_command(argv[2]);
        return print_help(topic ? topic : find_command(NULL));
    }

    /* Only the first word names a command, so that `rrun -H gpu test -f x` runs test(1). */
    const struct command *named = find_command(first);
    int status = run(named ? named : find_command(NULL), argv, argv + (named ? 2 : 1));
    if (fflush(stdout) != 0 && errno != EPIPE && status == 0) {
        say("cannot write to stdout: %s", strerror(errno));
        return EXIT_OWN_FAILURE;
    }
    if (status > PROGRAM_SIGNALLED)
        process_die_by(status - PROGRAM_SIGNALLED);
    return status;
}
