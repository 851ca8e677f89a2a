/* libdw reads files that the test chose, so it runs in a process of its own, inside the sandbox,
 * that can crash or hang and do no harm. Each report that is finished replaces the one before:
 * first with no stacks, then with function names, then with files and lines. */
#include "sandbox/crash/describe.h"

#include "base/clock.h"
#include "base/fd.h"
#include "sandbox/channel.h"
#include "sandbox/crash/codec.h"
#include "sandbox/crash/unwind.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum detail {
    DETAIL_SIGNALS,
    DETAIL_LIBRARIES,
    DETAIL_FUNCTIONS,
    DETAIL_LINES
};

#define DESCRIBER_MAX_BYTES (4ULL << 30)

static void encode(const struct snapshots *snapshots, enum detail detail, struct buffer *out)
{
    struct crash_report report = { .more_processes = snapshots->dropped };
    if (detail >= DETAIL_LIBRARIES)
        strings_add_all(&report.libraries, &snapshots->libraries);
    array_each(snapshot, &snapshots->list) {
        if ((*snapshot)->is_routine)
            continue;
        struct crash_process process = (*snapshot)->facts;
        array_each(thread, &(*snapshot)->threads)
            if (thread->is_shown && process.threads.count < CRASH_THREADS_MAX)
                array_push(&process.threads, (struct crash_thread){ .id = thread->id,
                                                                    .name = thread->name,
                                                                    .state = thread->state });
        if (detail >= DETAIL_FUNCTIONS)
            unwind_process(*snapshot, detail == DETAIL_LINES, &process, &report.arena);
        array_push(&report.processes, process);
    }
    crash_report_encode(&report, out);
    crash_report_clear(&report);
}

static void send_report(int channel_fd, const char *data, size_t size, bool more_follows)
{
    auto_close int fd = fd_from_memory("crash", data, size);
    report_send(channel_fd, &(struct report){ .kind = REPORT_CRASH, .value = more_follows }, fd);
}

static _Noreturn void describer_main(const struct snapshots *snapshots,
                                     struct described_files files, int out_fd)
{
    described_files_use(&files);
    files.fds[files.fd_count] = out_fd;
    fd_close_others(files.fds, files.fd_count + 1);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    (void)setrlimit(RLIMIT_DATA, &(struct rlimit){ DESCRIBER_MAX_BYTES, DESCRIBER_MAX_BYTES });
#endif
    struct buffer report = { 0 };
    for (enum detail detail = DETAIL_FUNCTIONS; detail <= DETAIL_LINES; detail++) {
        encode(snapshots, detail, &report);
        if (fd_write_all(out_fd, &report.size, sizeof report.size) < 0 ||
            fd_write_all(out_fd, report.data, report.size) < 0)
            break;
    }
    _exit(0);
}

/* Replaces `best` with the last report that the describer finishes in time. */
static void add_stacks(const struct snapshots *snapshots, const struct described_files *files,
                       struct buffer *best)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    auto_close int read_fd = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        describer_main(snapshots, *files, ends[1]);
    fd_close(&ends[1]);
    auto_buffer struct buffer all = { 0 };
    if (pid < 0)
        return;
    (void)fd_read_until(read_fd, clock_ms() + DESCRIBE_MAX_MS, 3UL * CRASH_REPORT_MAX_BYTES, &all);
    kill(pid, SIGKILL);
    for (size_t size; all.size >= sizeof size; buffer_consume(&all, sizeof size + size)) {
        memcpy(&size, all.data, sizeof size);
        if (size > all.size - sizeof size)
            break;
        buffer_consume(best, best->size);
        buffer_add(best, all.data + sizeof size, size);
    }
}

static const char *name_of(const struct described_files *files, const char *real,
                           struct arena *arena)
{
    auto_free char *name = files->name(files->context, real);
    return name ? arena_strdup(arena, name) : real;
}

static void rename_files(struct snapshots *snapshots, const struct described_files *files)
{
    auto_arena struct arena arena = { 0 };
    struct strings libraries = { 0 };
    array_each(library, &snapshots->libraries)
        strings_add_new(&libraries, name_of(files, *library, &arena));
    strings_clear(&snapshots->libraries);
    snapshots->libraries = libraries;
    array_each(each, &snapshots->list) {
        struct process_snapshot *snapshot = *each;
        snapshot->facts.program = name_of(files, snapshot->facts.program, &snapshot->arena);
        array_each(mapping, &snapshot->maps.list)
            mapping->path = name_of(files, mapping->path, &snapshot->arena);
    }
}

void describe_snapshots(struct snapshots *snapshots, bool test_failed, struct described_files files,
                        int channel_fd)
{
    bool has_processes = false;
    array_each(snapshot, &snapshots->list)
        has_processes |= !(*snapshot)->is_routine;
    if (!has_processes && !test_failed)
        return;
    if (files.name)
        rename_files(snapshots, &files);
    auto_buffer struct buffer report = { 0 };
    encode(snapshots, test_failed ? DETAIL_LIBRARIES : DETAIL_SIGNALS, &report);
    if (has_processes && test_failed) {
        send_report(channel_fd, report.data, report.size, true);
        add_stacks(snapshots, &files, &report);
    }
    send_report(channel_fd, report.data, report.size, false);
}
