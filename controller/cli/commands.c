#include "controller/cli/commands.h"

#define COMMAND(name) extern const struct command command_##name;
#include "controller/command_list.h"
#undef COMMAND

#define COMMAND(name) &command_##name,
const struct command *const commands[] = {
#include "controller/command_list.h"
    NULL
};
