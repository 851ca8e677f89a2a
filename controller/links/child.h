/* The processes that carry a connection. rrun has threads and so cannot fork: for work that needs a
 * process of its own, it starts itself anew in a mode that no help mentions. */
#pragma once

#include "base/strings.h"

#include <sys/types.h>

/* Each is the first argument of a child. main() has the function for it. */
#define CHILD_SSH "--child=ssh"
#define CHILD_COMMAND "--child=command"
#define CHILD_LEASE "--child=lease"

/* Starts rrun with these arguments, as process_spawn() would. */
pid_t child_spawn(const struct strings *arguments, const int fds[3]);
/* Collects the child if it has ended, or else in a later call. It never waits. */
void child_forget(pid_t child);

/* In a child: has it get the signal when `parent` ends, and exits if that has happened. */
void child_end_with(pid_t parent, int signal_number);

/* A child gets its command ahead of the stream on its stdin, so that it can set up a login while
 * the command is still being made. If the child has ended, the next read finds that out. */
void child_send_command(int socket_fd, const char *command);
/* Exits if none comes. */
char *child_receive_command(void) NEVER_NULL;

/* CHILD_COMMAND's arguments are its parent, how many variables to unset, their names, and a
 * program's words. It becomes that program, with the command that it receives as a last word. */
int child_command_main(char **arguments);
