#include "sandbox/processes.h"

#include "base/fd.h"
#include "base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FLAG_EXITING = 4, /* these are the kernel's PF_ flags */
    FLAG_FORKNOEXEC = 0x40,
    FLAG_SIGNALED = 0x400
};

struct facts {
    pid_t pid, parent;
    char state;
    long flags;
};

char *process_read(pid_t pid, const char *file)
{
    auto_free char *path = xformat("/proc/%d/%s", pid, file);
    return file_read_line(AT_FDCWD, path);
}

/* "PID (NAME) STATE PARENT GROUP SESSION TTY FOREGROUND FLAGS ...", where the name may hold
 * anything. */
static struct facts read_stat(pid_t pid)
{
    auto_free char *stat = process_read(pid, "stat");
    char *at = stat ? strrchr(stat, ')') : NULL;
    if (!at || strlen(at) <= 4)
        return (struct facts){ 0 };
    struct facts facts = { .pid = pid, .state = at[2] };
    facts.parent = (pid_t)strtol(at + 4, &at, 10);
    for (int i = 0; i < 5; i++)
        facts.flags = strtol(at, &at, 10);
    return facts;
}

char process_state(pid_t pid)
{
    char state = read_stat(pid).state;
    return state == 'Z' || state == 'X' ? (char)0 : state;
}

bool process_is_below(pid_t pid)
{
    for (pid_t at = pid, parent; at > 1; at = parent) {
        if ((parent = read_stat(at).parent) == getpid())
            return true;
        /* An ancestor has just ended, so its children have a new parent. */
        if (!parent && at != pid && getpgid(at) < 0)
            parent = pid;
    }
    return false;
}

bool process_is_ending(pid_t pid)
{
    struct facts facts = read_stat(pid);
    return !facts.state || (facts.flags & FLAG_EXITING);
}

bool process_was_killed_before_exec(pid_t pid)
{
    long flags = read_stat(pid).flags;
    return (flags & FLAG_FORKNOEXEC) && (flags & FLAG_SIGNALED);
}

static uint64_t read_status(pid_t pid, const char *label, int base)
{
    auto_free char *status = process_read(pid, "status");
    const char *found = status ? strstr(status, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, base) : 0;
}

bool process_handles(pid_t pid, int signal_number)
{
    return signal_number > 0 && (read_status(pid, "\nSigCgt:", 16) >> (signal_number - 1) & 1);
}

mode_t process_umask(pid_t pid)
{
    return (mode_t)read_status(pid, "\nUmask:", 8);
}

uint64_t process_filter_count(pid_t pid)
{
    return read_status(pid, "\nSeccomp_filters:", 10);
}

bool process_holds(pid_t pid, const struct strings *files)
{
    auto_free char *path = xformat("/proc/%d/fd", pid);
    auto_close int folder_fd = folder_open(AT_FDCWD, path);
    auto_strings struct strings names = { 0 };
    if (folder_fd < 0 || folder_list(folder_fd, ".", &names) < 0)
        return true;
    array_each(name, &names) {
        auto_free char *file = file_read_link(folder_fd, *name);
        if (file && strings_contain(files, file))
            return true;
    }
    return false;
}

bool process_read_fd_number(pid_t pid, int fd, const char *label, long *ret)
{
    auto_free char *file = xformat("fdinfo/%d", fd), *text = process_read(pid, file);
    const char *found = text ? strstr(text, label) : NULL;
    *ret = found ? strtol(found + strlen(label), NULL, 10) : 0;
    return found;
}

bool thread_is_first(pid_t tid)
{
    return tgkill(tid, tid, 0) == 0;
}

pid_t thread_owner(pid_t tid)
{
    return (pid_t)read_status(tid, "\nTgid:", 10);
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static void list_numbers(const char *folder, struct processes *ret)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    *ret = (struct processes){ 0 };
    array_each(name, &names) {
        pid_t pid = (pid_t)strtol(*name, NULL, 10);
        if (pid > 0)
            array_push(&ret->pids, pid);
    }
    array_sort(&ret->pids, compare_pids);
}

void process_list_threads(pid_t pid, struct processes *ret)
{
    auto_free char *folder = xformat("/proc/%d/task", pid);
    list_numbers(folder, ret);
}

static void list_by_parents(struct processes *ret)
{
    auto_processes struct processes all = { 0 };
    ARRAY(struct facts) ties = { 0 };
    list_numbers("/proc", &all);
    array_each(pid, &all.pids)
        array_push(&ties, read_stat(*pid));
    *ret = (struct processes){ 0 };
    pid_t parent = getpid();
    for (size_t next = 0;; parent = ret->pids.items[next++]) {
        array_each(tie, &ties)
            if (tie->parent == parent)
                array_push(&ret->pids, tie->pid);
        if (next == ret->pids.count || ret->pids.count > ties.count)
            break;
    }
    free(ties.items);
}

static void add_children(pid_t pid, struct processes *all)
{
    auto_processes struct processes threads = { 0 };
    process_list_threads(pid, &threads);
    array_each(tid, &threads.pids) {
        auto_free char *file = xformat("task/%d/children", *tid), *text = process_read(pid, file);
        long child;
        for (char *at = text; at && (child = strtol(at, &at, 10)) > 0;)
            array_push(&all->pids, (pid_t)child);
    }
}

void processes_list(struct processes *ret)
{
    /* Without CONFIG_PROC_CHILDREN, which is rare, the parent of every process on the machine must
     * be read. */
    if (access("/proc/thread-self/children", F_OK) < 0) {
        list_by_parents(ret);
        return;
    }
    *ret = (struct processes){ 0 };
    add_children(getpid(), ret);
    for (size_t i = 0; i < ret->pids.count; i++)
        add_children(ret->pids.items[i], ret);
}

void processes_clear(struct processes *processes)
{
    free(processes->pids.items);
    *processes = (struct processes){ 0 };
}

void processes_signal_all(int signal_number, bool as_pid_one)
{
    if (as_pid_one && getpid() == 1) {
        kill(-1, signal_number);
        return;
    }
    auto_processes struct processes processes = { 0 };
    processes_list(&processes);
    array_each(pid, &processes.pids)
        kill(*pid, signal_number);
}

static uint64_t sum_fields(const struct processes *processes, const char *file,
                           const char *const labels[2])
{
    uint64_t kib = 0;
    array_each(pid, &processes->pids) {
        auto_free char *text = process_read(*pid, file);
        for (int i = 0; text && i < 2; i++) {
            const char *found = strstr(text, labels[i]);
            kib += found ? strtoull(found + strlen(labels[i]), NULL, 10) : 0;
        }
    }
    return kib * 1024;
}

uint64_t processes_memory_bytes(const struct processes *processes, uint64_t limit_bytes)
{
    /* The resident sizes are cheap to read, but count a forked process's pages again. */
    uint64_t resident =
        sum_fields(processes, "status", (const char *[]){ "\nRssAnon:", "\nRssShmem:" });
    if (resident <= limit_bytes || processes->pids.count == 1)
        return resident;
    return sum_fields(processes, "smaps_rollup", (const char *[]){ "\nPss_Anon:", "\nPss_Shmem:" });
}
