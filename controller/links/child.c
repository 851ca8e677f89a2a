#include "controller/links/child.h"

#include "base/fd.h"
#include "base/process.h"
#include "controller/model/exit_codes.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t child_spawn(const struct strings *arguments, const int fds[3])
{
    /* The path is what `ps` should show, but an upgrade may have removed the file. */
    auto_free char *self = process_own_path();
    auto_strings struct strings words = { 0 };
    strings_add(&words, self && access(self, X_OK) == 0 ? self : "/proc/self/exe");
    strings_add_all(&words, arguments);
    return process_spawn(strings_list(&words), fds);
}

void child_forget(pid_t child)
{
    static ARRAY(pid_t) ending;
    array_push(&ending, child);
    size_t kept = 0;
    array_each(pid, &ending)
        if (waitpid(*pid, NULL, WNOHANG) == 0)
            ending.items[kept++] = *pid;
    ending.count = kept;
}

void child_end_with(pid_t parent, int signal_number)
{
    if (prctl(PR_SET_PDEATHSIG, signal_number) < 0 || getppid() != parent)
        _exit(EXIT_OWN_FAILURE);
}

void child_send_command(int socket_fd, const char *command)
{
    uint32_t size = (uint32_t)strlen(command) + 1;
    if (fd_write_all(socket_fd, &size, sizeof size) == 0)
        (void)fd_write_all(socket_fd, command, size);
}

static void receive_exactly(void *data, size_t size)
{
    if (recv(STDIN_FILENO, data, size, MSG_WAITALL) != (ssize_t)size)
        _exit(EXIT_OWN_FAILURE);
}

char *child_receive_command(void)
{
    uint32_t size;
    receive_exactly(&size, sizeof size);
    char *command = xalloc((size_t)size + 1);
    receive_exactly(command, size);
    return command;
}

int child_command_main(char **arguments)
{
    child_end_with((pid_t)strtol(*arguments++, NULL, 10), SIGTERM);
    for (long count = strtol(*arguments++, NULL, 10); count > 0 && *arguments; count--)
        unsetenv(*arguments++);
    auto_strings struct strings words = { 0 };
    while (*arguments)
        strings_add(&words, *arguments++);
    auto_free char *command = child_receive_command();
    strings_add(&words, command);
    execvp(words.items[0], words.items);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", words.items[0], strerror(errno));
    return EXIT_NOT_FOUND;
}
