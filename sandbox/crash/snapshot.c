#include "sandbox/crash/snapshot.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "sandbox/crash/cause.h"
#include "sandbox/crash/unflushed.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CRASHED_STACK_BYTES = 1024 * 1024,
    OTHER_STACK_BYTES = 128 * 1024,
    RED_ZONE_BYTES = 128,
    PUSH_MAX_BYTES = 512, /* arm64 stores this far below the stack pointer as it moves that */
    LIVING_MAX = CRASH_PROCESSES_MAX - 2,
    STOP_WAIT_MS = 1000,
    STOP_POLL_US = 200
};

static void snapshot_free(struct process_snapshot *snapshot)
{
    array_each(thread, &snapshot->threads)
        for (size_t i = 0; i < COUNT_OF(thread->stacks); i++)
            free(thread->stacks[i].bytes);
    free(snapshot->threads.items);
    maps_clear(&snapshot->maps);
    arena_clear(&snapshot->arena);
    free(snapshot);
}

static int worth(const struct process_snapshot *snapshot)
{
    const struct crash_process *facts = &snapshot->facts;
    if (snapshot->is_routine)
        return 0;
    if (facts->is_test || !facts->signal_number)
        return 3;
    return signal_is_crash(facts->signal_number) ? 2 : 1;
}

/* If the list is full, drops the oldest of the snapshots that have the lowest worth(). */
static void make_room(struct snapshots *all)
{
    if (all->list.count < CRASH_PROCESSES_MAX)
        return;
    struct process_snapshot **least = all->list.items, **end = all->list.items + all->list.count;
    array_each(other, &all->list)
        if (worth(*other) < worth(*least))
            least = other;
    all->dropped += !(*least)->is_routine;
    snapshot_free(*least);
    for (; least + 1 < end; least++)
        least[0] = least[1];
    all->list.count--;
}

static void add_libraries(struct snapshots *all, const struct maps *maps)
{
    array_each(mapping, &maps->list)
        if (mapping->executable && mapping->path[0] == '/' &&
            all->libraries.count < CRASH_LIBRARIES_MAX &&
            !string_ends_with(mapping->path, " (deleted)"))
            strings_add_new(&all->libraries, mapping->path);
}

void snapshots_add_libraries(struct snapshots *all, pid_t pid)
{
    auto_maps struct maps maps = { 0 };
    maps_read(pid, &maps);
    add_libraries(all, &maps);
}

static const char *keep(struct process_snapshot *snapshot, char *text)
{
    const char *kept = arena_strdup(&snapshot->arena, text ? text : "");
    free(text);
    return kept;
}

static struct process_snapshot *add_empty(struct snapshots *all, pid_t pid, int signal_number)
{
    struct process_snapshot *snapshot = xalloc(sizeof *snapshot);
    snapshot->facts = (struct crash_process){ .pid = pid,
                                              .program = "",
                                              .is_test = pid == all->test_pid,
                                              .signal_number = signal_number,
                                              .cause = "",
                                              .unflushed = "" };
    make_room(all);
    array_push(&all->list, snapshot);
    return snapshot;
}

/* Everything is read through `tid`, since the process's first thread may be gone. */
static struct process_snapshot *add_process(struct snapshots *all, pid_t pid, pid_t tid,
                                            int signal_number)
{
    struct process_snapshot *snapshot = add_empty(all, pid, signal_number);
    auto_free char *program = xformat("/proc/%d/exe", tid);
    snapshot->facts.program = keep(snapshot, file_read_link(AT_FDCWD, program));
    maps_read(tid, &snapshot->maps);
    add_libraries(all, &snapshot->maps);
    struct memory_copy text = unflushed_find(tid, &snapshot->maps, CRASH_UNFLUSHED_MAX_BYTES);
    if (text.size)
        snapshot->facts.unflushed = arena_copy(&snapshot->arena, text.bytes, text.size);
    snapshot->facts.unflushed_size = text.size;
    free(text.bytes);
    return snapshot;
}

/* After an overflow the stack pointer lies below the stack, so the next mapping up is taken. */
static struct memory_copy copy_stack(const struct process_snapshot *snapshot, pid_t tid,
                                     uint64_t sp, size_t max_bytes)
{
    array_each(mapping, &snapshot->maps.list) {
        if (sp < RED_ZONE_BYTES || mapping->end <= sp || !mapping->writable)
            continue;
        uint64_t start = LARGER(mapping->start, sp - RED_ZONE_BYTES);
        if (mapping->path[0] != '/')
            return memory_copy(tid, start, SMALLER(mapping->end - start, max_bytes));
        break;
    }
    return (struct memory_copy){ 0 };
}

static struct thread_snapshot *add_thread(struct process_snapshot *snapshot, pid_t tid)
{
    array_push(&snapshot->threads,
               (struct thread_snapshot){
                   .id = tid, .name = keep(snapshot, process_read(tid, "comm")), .state = "" });
    return &snapshot->threads.items[snapshot->threads.count - 1];
}

static bool has_overflowed(const struct maps *maps, uint64_t sp, uint64_t address)
{
    const struct mapping *stack = maps_find(maps, sp);
    return !stack || !stack->writable || (address < sp && sp - address <= PUSH_MAX_BYTES);
}

static bool has_lost_reader(pid_t tid, int stream_fd)
{
    auto_free char *path = xformat("/proc/%d/fd/%d", tid, stream_fd);
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISFIFO(info.st_mode))
        return false;
    auto_close int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 || poll(&(struct pollfd){ .fd = fd }, 1, 0) > 0;
}

/* Ctrl-C, and the end of a pipeline whose reader has left, need no explaining. */
static bool is_routine(const struct process_snapshot *snapshot,
                       const struct thread_snapshot *thread, const siginfo_t *info)
{
    if (info->si_signo == SIGPIPE)
        return !snapshot->facts.is_test || has_lost_reader(thread->id, STDOUT_FILENO) ||
               has_lost_reader(thread->id, STDERR_FILENO);
    if (info->si_code == SI_KERNEL)
        return info->si_signo == SIGINT || info->si_signo == SIGHUP;
    return !signal_is_crash(info->si_signo) && info->si_code == SI_USER && info->si_pid == getpid();
}

static void blame(struct process_snapshot *snapshot, struct thread_snapshot *thread,
                  const struct last_signal *last)
{
    struct crash_process *facts = &snapshot->facts;
    array_each(other, &snapshot->threads)
        other->is_shown = other == thread;
    snapshot->signal_order = last->order;
    snapshot->is_routine = is_routine(snapshot, thread, &last->info);

    uint64_t sp = thread->registers.values[ARCH_DWARF_SP];
    if (last->fault_sp &&
        maps_find(&snapshot->maps, last->fault_sp) != maps_find(&snapshot->maps, sp))
        thread->stacks[1] = copy_stack(snapshot, thread->id, last->fault_sp, CRASHED_STACK_BYTES);
    bool raised_again = last->fault.si_signo == facts->signal_number && last->info.si_code <= 0 &&
                        last->info.si_pid == facts->pid;
    const siginfo_t *info = raised_again ? &last->fault : &last->info;
    facts->has_address = signal_is_fault(info) && info->si_code != SI_KERNEL;
    facts->address = facts->has_address ? (uintptr_t)info->si_addr : 0;
    if (facts->has_address && info->si_signo == SIGSEGV && snapshot->maps.list.count &&
        has_overflowed(&snapshot->maps, last->fault_sp, facts->address))
        facts->cause = "stack overflow";
    else
        facts->cause = keep(snapshot, signal_cause(info, facts->pid));
}

static struct process_snapshot *find_dying(const struct snapshots *all, pid_t pid)
{
    array_each(snapshot, &all->list)
        if ((*snapshot)->facts.pid == pid && (*snapshot)->facts.signal_number &&
            !(*snapshot)->is_complete)
            return *snapshot;
    return NULL;
}

/* A process's threads stop here one by one, in any order. Two of them matter: the one that got the
 * signal, and the first, because a driver's thread often dies while main() is returning. */
void snapshots_add_dying(struct snapshots *all, pid_t tid, int signal_number,
                         const struct last_signal *last)
{
    bool got_it = last && last->info.si_signo == signal_number, is_first = thread_is_first(tid);
    if (!got_it && !is_first)
        return;
    pid_t pid = is_first ? tid : thread_owner(tid);
    if (signal_number == SIGPIPE && pid != all->test_pid)
        return;
    struct process_snapshot *snapshot = find_dying(all, pid);
    if (!snapshot)
        snapshot = add_process(all, pid, tid, signal_number);
    got_it = got_it && last->order > snapshot->signal_order;
    if (!is_first && (!got_it || snapshot->threads.count >= CRASH_THREADS_MAX))
        return;
    struct thread_snapshot *thread = add_thread(snapshot, tid);
    registers_read(tid, &thread->registers);
    thread->stacks[0] = copy_stack(snapshot, tid, thread->registers.values[ARCH_DWARF_SP],
                                   got_it ? CRASHED_STACK_BYTES : OTHER_STACK_BYTES);
    /* SIGKILL comes with no notice, so there is no sender to name and no thread to pick. */
    thread->is_shown = signal_number == SIGKILL;
    if (got_it)
        blame(snapshot, thread, last);
}

void snapshots_on_death(struct snapshots *all, pid_t pid, int status)
{
    struct process_snapshot *snapshot = find_dying(all, pid);
    if (!snapshot && pid == all->test_pid && WIFSIGNALED(status) &&
        signal_is_crash(WTERMSIG(status)))
        snapshot = add_empty(all, pid, WTERMSIG(status));
    if (snapshot)
        snapshot->is_complete = true;
}

static const char *describe_state(struct process_snapshot *snapshot, pid_t tid, char state)
{
    if (state == 'R')
        return "running";
    if (state == 'T' || state == 't')
        return "stopped";
    auto_free char *place = process_read(tid, "wchan");
    bool has_place = place && *place && !string_is(place, "0");
    return arena_format(&snapshot->arena, "%s%s%s",
                        state == 'D' ? "sleeping uninterruptibly" : "sleeping",
                        has_place ? " in " : "", has_place ? place : "");
}

/* A thread that a debugger has, or that is stuck in a driver, will not stop. */
static void add_living_thread(struct process_snapshot *snapshot, pid_t tid, char state)
{
    struct thread_snapshot *thread = add_thread(snapshot, tid);
    thread->is_shown = true;
    thread->state = describe_state(snapshot, tid, state);
    registers_read_sleeping(tid, &thread->registers);
    thread->may_stop = state != 'D' && ptrace(PTRACE_INTERRUPT, tid, 0L, 0L) == 0;
}

static void copy_living_threads(struct process_snapshot *snapshot, uint64_t deadline_ms)
{
    array_each(thread, &snapshot->threads) {
        while (thread->may_stop && !registers_read(thread->id, &thread->registers) &&
               clock_ms() < deadline_ms)
            usleep(STOP_POLL_US);
        thread->stacks[0] = copy_stack(snapshot, thread->id,
                                       thread->registers.values[ARCH_DWARF_SP], OTHER_STACK_BYTES);
    }
}

static void add_living_process(struct snapshots *all, pid_t pid)
{
    auto_processes struct processes threads = { 0 };
    struct process_snapshot *snapshot = NULL;
    process_list_threads(pid, &threads);
    array_each(tid, &threads.pids) {
        char state = process_state(*tid);
        if (!state)
            continue;
        if (!snapshot)
            snapshot = add_process(all, pid, *tid, 0);
        if (snapshot->threads.count < CRASH_THREADS_MAX)
            add_living_thread(snapshot, *tid, state);
        else
            snapshot->facts.more_threads++;
    }
}

/* Takes the first process and the last ones, if not all fit. Parents are listed first, and mostly
 * just wait for their children. */
void snapshots_add_living(struct snapshots *all)
{
    auto_processes struct processes living = { 0 };
    processes_list(&living);

    for (size_t i = 0; i < living.pids.count; i++) {
        if (i == 0 || living.pids.count - i < LIVING_MAX)
            add_living_process(all, living.pids.items[i]);
        else
            all->dropped++;
    }
    uint64_t deadline_ms = clock_ms() + STOP_WAIT_MS;
    array_each(snapshot, &all->list)
        if (!(*snapshot)->facts.signal_number)
            copy_living_threads(*snapshot, deadline_ms);
}
