#include "controller/cli/misplaced.h"

#include "controller/cli/call.h"

static bool has_option(const struct setting *table, unsigned tags, const char *option)
{
    for (; table && table->name; table++)
        if ((!tags || (table->tags & tags)) &&
            (setting_is_called(table, option) ||
             (*option && !option[1] && table->letter == *option)))
            return true;
    return false;
}

void misplaced_explain(const struct command *const *commands, const char *option,
                       const char *as_typed, struct error *err)
{
    auto_strings struct strings owners = { 0 };
    for (; commands && *commands; commands++) {
        const struct command *command = *commands;
        if (command->topic != TOPIC_HIDDEN &&
            (has_option(command->settings, 0, option) ||
             has_option(shared_options, command->groups | FOR_ANY, option)))
            strings_format(&owners, "'rrun %s'", command->name ? command->name : "PROGRAM");
    }
    auto_free char *list = strings_join(&owners, ", ");
    if (owners.count)
        error_format(err, 0, "%s does not apply here\nit is a command-line option of %s", as_typed,
                     list);
}
