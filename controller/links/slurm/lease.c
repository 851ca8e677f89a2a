/* salloc holds the allocation for as long as its command runs, and that reads a pipe from rrun.
 * While the job is still pending there is no command, so salloc's parent reads a second pipe, and
 * its death is salloc's SIGHUP. Neither stems from rrun, so killing rrun's tree spares them. */
#include "controller/links/slurm/lease.h"

#include "base/fd.h"
#include "base/log.h"
#include "controller/links/child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRANTED "rrun-allocation "

enum {
    READ_BYTES = 4096,
    NOTICE_AFTER_MS = 2000,
    RELEASE_WAIT_MS = 10000,
};

/* Its 0 is the lifeline, 1 the pipe for salloc's command, and 2 takes what salloc says. It never
 * has a thread, and so may fork. */
int lease_guard_main(char **salloc_words)
{
    if (daemon(true, true) < 0)
        return 1;
    pid_t guard = getpid();
    if (fork() == 0) {
        child_end_with(guard, SIGHUP);
        if (setsid() >= 0 && dup2(STDOUT_FILENO, STDIN_FILENO) >= 0 &&
            dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
            execvp(salloc_words[0], salloc_words);
        dprintf(STDERR_FILENO, "cannot run salloc: %s\nput Slurm's commands on PATH\n",
                strerror(errno));
        _exit(1);
    }
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    fd_fill_standard();
    execl("/bin/sh", "sh", "-c", "read -r never", NULL);
    return 1;
}

static int start_salloc(struct lease *lease, const struct strings *options)
{
    auto_strings struct strings argv = { 0 };
    strings_split(
        &argv, CHILD_LEASE " salloc --job-name=rrun --no-kill --no-bell --wait-all-nodes=1", " ");
    strings_add_all(&argv, options);
    strings_split(&argv, "-- /bin/sh -c", " ");
    strings_add(&argv, "echo \"" GRANTED "$SLURM_JOB_ID\"; read -r never; exit 0");

    int lifeline[2] = { -1, -1 }, hold[2] = { -1, -1 }, said[2] = { -1, -1 };
    pid_t middle = -1;
    if (pipe2(lifeline, O_CLOEXEC) == 0 && pipe2(hold, O_CLOEXEC) == 0 &&
        pipe2(said, O_CLOEXEC) == 0)
        middle = child_spawn(&argv, (int[]){ lifeline[0], hold[0], said[1] });
    fd_close(&lifeline[0]);
    fd_close(&hold[0]);
    fd_close(&said[1]);
    *lease = (struct lease){ .lifeline_fd = lifeline[1], .hold_fd = hold[1], .said_fd = said[0] };
    if (middle > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(middle, NULL, 0));
    return middle < 0 ? -1 : 0;
}

/* Gives false if nothing came in time. */
static bool await_said(const struct lease *lease, int timeout_ms)
{
    return poll(&(struct pollfd){ lease->said_fd, POLLIN, 0 }, 1, timeout_ms) != 0;
}

static int await_grant(struct lease *lease, bool quiet, struct error *err)
{
    auto_buffer struct buffer said = { 0 };
    for (bool noticed = quiet;;) {
        const char *grant = strstr(buffer_text(&said), GRANTED);
        if (grant && strchr(grant, '\n')) {
            grant += strlen(GRANTED);
            lease->job = xstrndup(grant, strcspn(grant, "\n"));
            return 0;
        }
        if (!await_said(lease, noticed ? -1 : NOTICE_AFTER_MS)) {
            say("waiting for Slurm to grant an allocation\n%s", buffer_text(&said));
            noticed = true;
            continue;
        }
        ssize_t got =
            TEMP_FAILURE_RETRY(read(lease->said_fd, buffer_reserve(&said, READ_BYTES), READ_BYTES));
        if (got <= 0)
            return error_set(err, 0, "Slurm granted no allocation\n%s", string_trim(said.data));
        buffer_commit(&said, (size_t)got);
    }
}

struct lease *lease_take(const struct strings *options, bool quiet, struct error *err)
{
    struct lease *lease = xalloc(sizeof *lease);
    if (start_salloc(lease, options) < 0)
        error_format(err, errno, "cannot start salloc");
    else if (await_grant(lease, quiet, err) == 0)
        return lease;
    lease_end(lease);
    return NULL;
}

void lease_end(struct lease *lease)
{
    if (!lease)
        return;
    fd_close(&lease->hold_fd);
    char ignored[READ_BYTES];
    while (lease->job && await_said(lease, RELEASE_WAIT_MS) &&
           read(lease->said_fd, ignored, sizeof ignored) > 0)
        continue;
    fd_close(&lease->lifeline_fd);
    fd_close(&lease->said_fd);
    free(lease->job);
    free(lease);
}
