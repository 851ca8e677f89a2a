/* What an init can learn about the processes below it, and about their use of memory. */
#pragma once

#include "base/strings.h"

#include <sys/types.h>

struct processes {
    ARRAY(pid_t) pids;
};

/* Every descendant of this process, parents first. */
void processes_list(struct processes *ret);
void process_list_threads(pid_t pid, struct processes *ret);
void processes_clear(struct processes *processes);
#define auto_processes __attribute__((cleanup(processes_clear)))

/* These take a thread's id as well as a process's. */
char *process_read(pid_t pid, const char *file); /* its file in /proc, or NULL */
char process_state(pid_t pid);                   /* the letter that ps shows, or 0 if it has died */
bool process_is_below(pid_t pid);                /* a descendant of this process */
bool process_is_ending(pid_t pid);
bool process_was_killed_before_exec(pid_t pid);
bool process_handles(pid_t pid, int signal_number);
mode_t process_umask(pid_t pid);
uint64_t process_filter_count(pid_t pid); /* how many seccomp filters it is under */
/* Whether it has open one of these files, named as by its links in /proc. In doubt it is true. */
bool process_holds(pid_t pid, const struct strings *files);
/* Finds the number after `label` in what /proc says of one of its descriptors. */
bool process_read_fd_number(pid_t pid, int fd, const char *label, long *ret);
bool thread_is_first(pid_t tid);
pid_t thread_owner(pid_t tid);

/* `as_pid_one` says that the whole pid namespace is the test's. */
void processes_signal_all(int signal_number, bool as_pid_one);
/* Memory that only ending the processes would free. Shared pages count once. */
uint64_t processes_memory_bytes(const struct processes *processes, uint64_t limit_bytes);
