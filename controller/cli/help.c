#include "controller/cli/help.h"

/* deploy/packaging/manual.awk reads these as pairs: a comment, then its command. */
static const char examples[] =
    "\nExamples:\n"
    "  # Run one program on a machine that you can log in to\n"
    "  rrun -H me@runner-7 ./failing_test\n"
    "  # Run a ctest or Meson build's tests on two machines, and explain the failures\n"
    "  rrun test -H me@runner-7 -H me@runner-8 --why build/\n"
    "  # Run a pytest suite on each kind of GPU in a pool that rrun.conf names\n"
    "  rrun test --pool gpu --each kind --jit-cache pytest:tests\n"
    "  # Check that a machine can run tests\n"
    "  rrun doctor -H me@runner-7\n";

static void describe_commands(struct buffer *out)
{
    buffer_add_text(out, "\nCommands (rrun COMMAND --help says more):\n");
    for (unsigned topic = 0; topic < TOPIC_HIDDEN; topic++)
        for (const struct command *const *command = commands; *command; command++)
            if ((*command)->topic == topic && (*command)->name)
                buffer_format(out, "  %-11s%s\n", (*command)->name, (*command)->summary);
}

void help_describe(const struct command *command, struct buffer *out)
{
    auto_strings struct strings forms = { 0 };
    strings_split(&forms, command->usage && *command->usage ? command->usage : "[OPTIONS]", "\n");
    array_each(form, &forms)
        buffer_format(out, "%s rrun %s%s%s\n", form == forms.items ? "Usage:" : "      ",
                      command->name ? command->name : "", command->name ? " " : "", *form);
    if (!command->name)
        buffer_add_text(out, "       rrun help [COMMAND]\n       rrun --version\n");
    buffer_format(out, "%s.\n", command->summary);
    if (!command->name) {
        buffer_add_text(out, examples);
        describe_commands(out);
    }
    if (command->details)
        buffer_format(out, "\n%s\n", command->details);
    buffer_add_text(out, "\nOptions:\n");
    if (command->settings)
        settings_describe(command->settings, 0, out);
    settings_describe(shared_options, command->groups | FOR_ANY, out);
}
