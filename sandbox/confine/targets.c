#include "sandbox/confine/targets.h"

#include "sandbox/processes.h"

#include <linux/ioprio.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct guard_verdict judge_process(pid_t pid)
{
    if (pid <= 0 || process_is_below(pid))
        return guard_go_on();
    return guard_give(getpgid(pid) < 0 ? -ESRCH : -EPERM);
}

/* A group lies within a session, and the test's sessions hold no other process but the init. */
static struct guard_verdict judge_group(const struct held_call *call, pid_t group)
{
    auto_processes struct processes own = { 0 };
    processes_list(&own);
    group = group ? group : getpgid(call->tid);
    array_each(pid, &own.pids)
        if (getpgid(*pid) == group && group != getpgrp())
            return guard_go_on();
    return guard_give(kill(-group, 0) < 0 ? -errno : -EPERM);
}

static struct guard_verdict signal_all_others(const struct held_call *call)
{
    auto_processes struct processes own = { 0 };
    processes_list(&own);
    pid_t caller = thread_owner(call->tid);
    array_each(pid, &own.pids)
        if (*pid != caller && kill(*pid, (int)call->arguments[1]) < 0 && errno == EINVAL)
            return guard_give(-EINVAL);
    return guard_give(own.pids.count > 1 ? 0 : -ESRCH);
}

static struct guard_verdict judge_priority(const struct held_call *call, int for_process,
                                           int for_group)
{
    int which = (int)call->arguments[0];
    pid_t who = (pid_t)call->arguments[1];
    return which == for_process ? judge_process(who)
           : which == for_group ? judge_group(call, who)
                                : guard_give(-EPERM);
}

struct guard_verdict targets_judge(const struct held_call *call)
{
    int first = (int)call->arguments[0];
    switch (call->number) {
    case SYS_kill:
        return first > 0            ? judge_process(first)
               : first == -1        ? signal_all_others(call)
               : first == INT32_MIN ? guard_give(-ESRCH)
                                    : judge_group(call, -first);
    case SYS_pidfd_send_signal: {
        /* The number is -1 once the process is gone. */
        long pid;
        return process_read_fd_number(call->tid, first, "\nPid:", &pid) ? judge_process((pid_t)pid)
                                                                        : guard_give(-EBADF);
    }
    case SYS_setpriority:
        return judge_priority(call, PRIO_PROCESS, PRIO_PGRP);
    case SYS_ioprio_set:
        return judge_priority(call, IOPRIO_WHO_PROCESS, IOPRIO_WHO_PGRP);
    default:
        return judge_process(first);
    }
}
