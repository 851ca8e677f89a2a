/* rrun-agent: runs tests for controllers. */
#include "agent/serve.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "sandbox/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    EXIT_USAGE = 2
};

static const struct command {
    const char *name, *summary;
    unsigned tag;
    int (*run)(struct agent_config *config, struct error *err);
} commands[] = {
    { "serve", "Serve controllers over TLS, as a daemon", FOR_SERVE, serve_tls },
    { "stdio", "Serve the one controller on stdin and stdout", FOR_STDIO, serve_stdio },
};

static int print_help(const struct command *only)
{
    auto_buffer struct buffer text = { 0 };
    for (const struct command *command = commands; command < commands + COUNT_OF(commands);
         command++) {
        if (only && only != command)
            continue;
        buffer_format(&text, "Usage: rrun-agent %s [OPTIONS]\n%s.\n\n", command->name,
                      command->summary);
        settings_describe(agent_settings, command->tag, &text);
        buffer_add_text(&text, "\n");
    }
    return printf("%sEach option but --config and --granted is also a key of the config's [agent] "
                  "section.\n",
                  buffer_text(&text)) < 0;
}

static int run(const struct command *command, char **words)
{
    struct agent_config config = { 0 };
    struct command_line line = { .tags = command->tag };
    struct error err;
    int status = agent_config_load(&config, words, &line, &err) < 0 ? EXIT_USAGE
                 : line.wants_help                                  ? print_help(command)
                                   : command->run(&config, &err) < 0;
    if (status && !(line.wants_help && status != EXIT_USAGE))
        say("%s", err.text);
    strings_clear(&line.operands);
    strings_clear(&line.given);
    agent_config_clear(&config);
    loop_free();
    return status;
}

int main(int argc, char **argv)
{
    say_as("rrun-agent");
    const char *word = argc > 1 ? argv[1] : "";
    if (string_is(word, SANDBOX_SPAWNER_COMMAND))
        sandbox_spawner_main();
    if (string_is(word, "--version"))
        return puts("rrun-agent " RRUN_VERSION) < 0;
    if (string_is(word, "--help") || string_is(word, "-h"))
        return print_help(NULL);

    fd_fill_standard();
    fd_raise_limit();
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (string_is(word, commands[i].name))
            return run(&commands[i], argv + 2);
    say("expected 'serve' or 'stdio'; --help says more");
    return EXIT_USAGE;
}
