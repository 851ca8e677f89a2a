#include "sandbox/opens.h"

#include "sandbox/channel.h"

#include <sys/inotify.h>
#include <unistd.h>

static void report_opened(int channel_fd, size_t place)
{
    report_send(channel_fd, &(struct report){ .kind = REPORT_OPENED, .value = (int)place }, -1);
}

void opens_watch(struct opens *opens, const struct sandbox_spec *spec, int channel_fd)
{
    const struct strings *paths = opens->paths = &spec->watched;
    bool is_told = spec->follows_paths && spec->level != SANDBOX_FULL;
    opens->count = is_told ? 0 : SMALLER(paths->count, SANDBOX_WATCHED_MAX);
    opens->fd = opens->count ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : -1;
    for (size_t i = 0; i < opens->count; i++) {
        /* The file is the overlay's or a copy, so another test's opens do not count. */
        opens->watches[i] = inotify_add_watch(opens->fd, paths->items[i], IN_OPEN | IN_ONESHOT);
        if (opens->watches[i] < 0)
            report_opened(channel_fd, i);
    }
}

void opens_note(const struct opens *opens, const char *path, int channel_fd)
{
    for (size_t i = 0; i < SMALLER(opens->paths->count, SANDBOX_WATCHED_MAX); i++)
        if (string_is(opens->paths->items[i], path))
            report_opened(channel_fd, i);
}

void opens_report(const struct opens *opens, int channel_fd)
{
    struct inotify_event event; /* one for a file has no name after it */
    while (opens->fd >= 0 && read(opens->fd, &event, sizeof event) > 0)
        for (size_t i = 0; i < opens->count; i++)
            if (opens->watches[i] == event.wd && (event.mask & IN_OPEN))
                report_opened(channel_fd, i);
}
