#include "controller/program/pipeline.h"

#include "base/files.h"
#include "base/log.h"
#include "base/work.h"
#include "controller/program/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A search costs a few system calls for each process of the machine, and most waits are short. */
enum {
    FIRST_PAUSE_MS = 100,
    PAUSE_GROWTH = 4,
    PAUSE_MAX_MS = 5000,
    COMMAND_MAX_BYTES = 64 * 1024
};

struct pids {
    pid_t *items;
    size_t count, capacity;
};

struct pipeline_search {
    struct task *task;
    uint64_t pause_ms;
    bool may_warn;
    struct watch timer;
    struct workers *workers;
    struct pids calls; /* the worker's while it searches */
};

enum direction {
    UPSTREAM,
    DOWNSTREAM
};

/* A pipe counts if it is a standard stream, or if an argument names it as /dev/fd/N. Any other is
 * left out, or a test runner would join all of its tests into one pipeline. */
struct pipe_end {
    pid_t pid;
    enum direction leads;
    bool is_named;
    dev_t device;
    ino_t inode;
};

struct pipe_ends {
    struct pipe_end *items;
    size_t count, capacity;
};

struct visit {
    pid_t pid;
    enum direction direction;
};

struct visits {
    struct visit *items;
    size_t count, capacity;
};

static pid_t pid_from(const char *text)
{
    return (pid_t)strtol(text, NULL, 10);
}

static void add_new(struct pids *pids, pid_t pid)
{
    array_each(known, pids)
        if (*known == pid)
            return;
    array_push(pids, pid);
}

static void add_visit(struct visits *visits, pid_t pid, enum direction direction)
{
    array_each(known, visits)
        if (known->pid == pid && known->direction == direction)
            return;
    array_push(visits, (struct visit){ pid, direction });
}

/* Fails if the descriptor is closed, or is another user's. ksh makes its pipelines of sockets,
 * whose two ends have nothing in common, so they are not found. */
static int add_end(pid_t pid, int fd, struct pipe_ends *out)
{
    auto_free char *path = xformat("/proc/%d/fd/%d", pid, fd);
    struct statx info;
    struct stat link;
    /* Without the flag, somebody's log file on a dead file server would hang the search. */
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &info) < 0)
        return -1;
    /* The link's mode tells how the descriptor was opened. */
    if (S_ISFIFO(info.stx_mode) && lstat(path, &link) == 0)
        array_push(out, (struct pipe_end){
                            pid, link.st_mode & S_IWUSR ? DOWNSTREAM : UPSTREAM, fd > STDERR_FILENO,
                            makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino });
    return 0;
}

static void add_ends_of(pid_t pid, struct pipe_ends *out)
{
    bool is_ours = false;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        is_ours |= add_end(pid, fd, out) == 0;
    auto_free char *path = xformat("/proc/%d/cmdline", pid);
    auto_buffer struct buffer command = { 0 };
    if (!is_ours || file_read(AT_FDCWD, path, COMMAND_MAX_BYTES, &command) < 0)
        return;
    const char *text = buffer_text(&command);
    for (const char *word = text; word < text + command.size; word += strlen(word) + 1) {
        int fd = descriptor_named_by(word, &(size_t){ 0 });
        if (fd >= 0)
            (void)add_end(pid, fd, out);
    }
}

static pid_t parent_of(pid_t pid)
{
    auto_free char *path = xformat("/proc/%d/status", pid), *text = file_read_line(AT_FDCWD, path);
    const char *line = text ? strstr(text, "\nPPid:") : NULL;
    return line ? pid_from(line + strlen("\nPPid:")) : 0;
}

static void add_children(struct visit parent, struct visits *out)
{
    auto_free char *folder = xformat("/proc/%d/task", parent.pid);
    auto_strings struct strings threads = { 0 }, children = { 0 };
    (void)folder_list(AT_FDCWD, folder, &threads);
    array_each(thread, &threads) {
        auto_free char *path = xformat("%s/%s/children", folder, *thread),
                       *text = file_read_line(AT_FDCWD, path);
        strings_split(&children, text ? text : "", " ");
    }
    array_each(child, &children)
        add_visit(out, pid_from(*child), parent.direction);
}

static bool is_rrun(pid_t pid)
{
    auto_free char *path = xformat("/proc/%d/exe", pid);
    struct stat own, other;
    return stat("/proc/self/exe", &own) == 0 && stat(path, &other) == 0 &&
           own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

/* A process with named pipes, such as `cmp <(a) <(b)`, can wait on any one of them while the others
 * are full. So the search turns round there. */
static void follow_pipes(struct visit from, const struct pipe_ends *ends, struct visits *out)
{
    array_each(end, ends) {
        if (end->pid != from.pid)
            continue;
        if (end->is_named)
            add_visit(out, from.pid, from.direction == UPSTREAM ? DOWNSTREAM : UPSTREAM);
        if (end->leads != from.direction)
            continue;
        array_each(other, ends)
            if (other->leads != end->leads && other->device == end->device &&
                other->inode == end->inode)
                add_visit(out, other->pid, from.direction);
    }
}

/* Follows the pipes of this process and of its ancestors, which may be waiting for it, as xargs
 * does. For the same reason, a stage that is reached counts with its descendants. Calls that only
 * share an ancestor or a pipe's same end with this one are not reached. */
static void find_calls(void *context)
{
    struct pids *calls = &((struct pipeline_search *)context)->calls;
    loop_expect_off("searching all processes");
    auto_strings struct strings everyone = { 0 };
    struct pipe_ends ends = { 0 };
    (void)folder_list(AT_FDCWD, "/proc", &everyone);
    array_each(name, &everyone)
        if (pid_from(*name) > 0)
            add_ends_of(pid_from(*name), &ends);

    struct visits visits = { 0 };
    for (pid_t pid = getpid(); pid > 0; pid = parent_of(pid)) {
        add_visit(&visits, pid, UPSTREAM);
        add_visit(&visits, pid, DOWNSTREAM);
    }
    calls->count = 0;
    for (size_t i = 0, lineage_count = visits.count; i < visits.count; i++) {
        struct visit visit = visits.items[i];
        follow_pipes(visit, &ends, &visits);
        if (i < lineage_count)
            continue;
        add_children(visit, &visits);
        if (is_rrun(visit.pid))
            add_new(calls, visit.pid);
    }
    free(visits.items);
    free(ends.items);
}

static void on_found(void *context)
{
    struct pipeline_search *search = context;
    if (!search->task)
        return;
    const struct pids *calls = &search->calls;
    const char *too_old =
        calls->count ? task_name_partners(search->task, calls->items, calls->count) : NULL;
    if (too_old && search->may_warn && search->pause_ms == PAUSE_MAX_MS) {
        say("this waits for a share on %s, whose agent is too old to let a pipeline run on one\n"
            "if it never starts, upgrade that agent, or use one call: rrun sh -c './a | ./b'",
            too_old);
        search->may_warn = false;
    }
    watch_after(&search->timer, search->pause_ms);
}

static void on_timer(void *context)
{
    struct pipeline_search *search = context;
    if (!search->workers)
        search->workers = workers_new(1);
    if (!workers_are_idle(search->workers))
        return;
    search->pause_ms = SMALLER(search->pause_ms * PAUSE_GROWTH, PAUSE_MAX_MS);
    work_submit(search->workers, find_calls, on_found, search);
}

struct pipeline_search *pipeline_search_new(bool quiet)
{
    struct pipeline_search *search = xalloc(sizeof *search);
    search->may_warn = !quiet;
    watch_init_timer(&search->timer, on_timer, search);
    return search;
}

void pipeline_search_for(struct pipeline_search *search, struct task *task)
{
    search->task = task;
    search->pause_ms = FIRST_PAUSE_MS;
    if (task)
        watch_after(&search->timer, search->pause_ms);
    else
        watch_stop(&search->timer);
}

void pipeline_search_free(struct pipeline_search *search)
{
    search->task = NULL;
    workers_free(search->workers);
    watch_clear(&search->timer);
    free(search->calls.items);
    free(search);
}
