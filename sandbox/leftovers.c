#include "sandbox/leftovers.h"

#include "base/clock.h"
#include "base/files.h"
#include "sandbox/channel.h"
#include "sandbox/processes.h"

#include <fcntl.h>

enum {
    IDLE_GRACE_MS = 200,
    GRACE_MS = 1000, /* for one that is busy or holds an output */
    LOOK_AGAIN_MS = 50,
    LAST_OUTPUT_BYTES = 1024 * 1024, /* the largest pipe that needs no privilege */
    NAMED_MAX = 4
};

static void add_output(struct leftovers *leftovers, int fd)
{
    auto_free char *link = xformat("/proc/self/fd/%d", fd), *name = file_read_link(AT_FDCWD, link);
    if (name)
        strings_add_new(&leftovers->outputs, name);
}

/* Most tests leave nothing, so a pipe's name is looked up only once one has. */
void leftovers_init(struct leftovers *leftovers, const int stdio[3], int terminal_fd)
{
    for (int i = 0; i < 2; i++)
        leftovers->output_fds[i] = stdio[i + 1] == terminal_fd ? -1 : stdio[i + 1];
    if (stdio[1] == terminal_fd || stdio[2] == terminal_fd)
        add_output(leftovers, terminal_fd);
}

static bool any_has_more_to_do(const struct leftovers *leftovers)
{
    auto_processes struct processes left = { 0 };
    processes_list(&left);
    array_each(pid, &left.pids) {
        char state = process_state(*pid);
        if (state == 'R' || state == 'D' || (state && process_holds(*pid, &leftovers->outputs)))
            return true;
    }
    return false;
}

uint64_t leftovers_await(struct leftovers *leftovers)
{
    uint64_t now_ms = clock_ms();
    if (!leftovers->since_ms) {
        leftovers->since_ms = now_ms;
        for (int i = 0; i < 2; i++) {
            add_output(leftovers, leftovers->output_fds[i]);
            /* With room for what they still have, they need not wait for a slow link or reader. */
            (void)fcntl(leftovers->output_fds[i], F_SETPIPE_SZ, LAST_OUTPUT_BYTES);
        }
    }
    uint64_t waited_ms = now_ms - leftovers->since_ms;
    if (waited_ms < IDLE_GRACE_MS)
        return leftovers->since_ms + IDLE_GRACE_MS;
    return waited_ms < GRACE_MS && any_has_more_to_do(leftovers) ? now_ms + LOOK_AGAIN_MS : 0;
}

void leftovers_note(int channel_fd)
{
    auto_processes struct processes left = { 0 };
    processes_list(&left);
    auto_strings struct strings names = { 0 };
    size_t count = 0;
    array_each(pid, &left.pids) {
        auto_free char *name = process_is_ending(*pid) ? NULL : process_read(*pid, "comm");
        count += name != NULL;
        if (name && names.count < NAMED_MAX)
            strings_add_new(&names, name);
    }
    auto_free char *listed = strings_join(&names, ", ");
    if (count)
        report_note(channel_fd, "killed %zu stray process%s that the test left running: %s", count,
                    count == 1 ? "" : "es", listed);
}
