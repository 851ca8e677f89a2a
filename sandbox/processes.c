#include "sandbox/processes.h"

#include "base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct family_tie {
    pid_t pid, parent;
};

static char *read_about(pid_t pid, const char *file)
{
    auto_free char *path = xformat("/proc/%d/%s", pid, file);
    return file_read_line(AT_FDCWD, path);
}

void processes_list(struct processes *ret)
{
    auto_strings struct strings names = { 0 };
    ARRAY(struct family_tie) ties = { 0 };
    (void)folder_list(AT_FDCWD, "/proc", &names);
    array_each(name, &names) {
        pid_t pid = (pid_t)strtol(*name, NULL, 10);
        auto_free char *stat = pid > 0 ? read_about(pid, "stat") : NULL;
        /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
        const char *after_name = stat ? strrchr(stat, ')') : NULL;
        if (after_name && strlen(after_name) > 4)
            array_push(&ties, (struct family_tie){ pid, (pid_t)strtol(after_name + 4, NULL, 10) });
    }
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

void processes_signal_all(int signal_number, bool as_pid_one)
{
    if (as_pid_one && getpid() == 1) {
        kill(-1, signal_number);
        return;
    }
    struct processes processes;
    processes_list(&processes);
    array_each(pid, &processes.pids)
        kill(*pid, signal_number);
    free(processes.pids.items);
}

static uint64_t sum_fields(const struct processes *processes, const char *file,
                           const char *const labels[2])
{
    uint64_t kib = 0;
    array_each(pid, &processes->pids) {
        auto_free char *text = read_about(*pid, file);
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

struct usage {
    int dir_fd;
    dev_t device;
    uint64_t bytes;
};

static int add_usage(void *context, const char *path, const struct stat *info)
{
    struct usage *usage = context;
    if (info->st_dev != usage->device && S_ISDIR(info->st_mode))
        return FOLDER_SKIP;
    usage->bytes += LARGER((uint64_t)info->st_blocks, 1) * 512;
    return S_ISDIR(info->st_mode) && faccessat(usage->dir_fd, path, R_OK | X_OK, 0) == 0
               ? FOLDER_ENTER
               : FOLDER_SKIP;
}

uint64_t folder_usage_bytes(int dir_fd)
{
    struct stat info;
    if (fstat(dir_fd, &info) < 0)
        return 0;
    struct usage usage = { dir_fd, info.st_dev, 0 };
    (void)folder_walk(dir_fd, ".", add_usage, &usage);
    return usage.bytes;
}
