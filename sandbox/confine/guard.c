#include "sandbox/confine/guard.h"

#include "base/fd.h"
#include "sandbox/channel.h"
#include "sandbox/confine/descriptors.h"
#include "sandbox/confine/rules.h"
#include "sandbox/confine/targets.h"
#include "sandbox/confine/terminals.h"
#include "sandbox/crash/tracer.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/fsverity.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
    REFUSALS_NAMED_MAX = 8
};

enum topic {
    NEW_SOCKET,
    ADDRESS,
    SIGNAL,
    PROCESS,
    SYSTEM_V,
    QUEUE,
    OPEN,
    FILE_CHANGE,
    TERMINAL
};

static const struct guarded {
    enum topic topic;
    struct filter_hold hold;
} guarded[] = {
    { NEW_SOCKET, { SYS_socket, HOLD_IF_EQUAL, 0, AF_INET } },
    { NEW_SOCKET, { SYS_socket, HOLD_IF_EQUAL, 0, AF_INET6 } },
    { ADDRESS, { SYS_bind } },
    { ADDRESS, { SYS_connect } },
    { ADDRESS, { SYS_sendto, HOLD_IF_NONZERO, 5 } },
    { ADDRESS, { SYS_sendmsg } },
    { ADDRESS, { SYS_sendmmsg } },
    { SIGNAL, { SYS_kill } },
    { SIGNAL, { SYS_tkill } },
    { SIGNAL, { SYS_tgkill } },
    { SIGNAL, { SYS_rt_sigqueueinfo } },
    { SIGNAL, { SYS_rt_tgsigqueueinfo } },
    { SIGNAL, { SYS_pidfd_send_signal } },
    { PROCESS, { SYS_prlimit64, HOLD_IF_NONZERO, 0 } },
    { PROCESS, { SYS_sched_setaffinity, HOLD_IF_NONZERO, 0 } },
    { PROCESS, { SYS_sched_setattr, HOLD_IF_NONZERO, 0 } },
    { PROCESS, { SYS_sched_setparam, HOLD_IF_NONZERO, 0 } },
    { PROCESS, { SYS_sched_setscheduler, HOLD_IF_NONZERO, 0 } },
    { PROCESS, { SYS_setpriority } },
    { PROCESS, { SYS_ioprio_set } },
    { SYSTEM_V, { SYS_shmget } },
    { SYSTEM_V, { SYS_shmat } },
    { SYSTEM_V, { SYS_shmctl } },
    { SYSTEM_V, { SYS_semget } },
    { SYSTEM_V, { SYS_semop } },
    { SYSTEM_V, { SYS_semtimedop } },
    { SYSTEM_V, { SYS_semctl } },
    { SYSTEM_V, { SYS_msgget } },
    { SYSTEM_V, { SYS_msgsnd } },
    { SYSTEM_V, { SYS_msgrcv } },
    { SYSTEM_V, { SYS_msgctl } },
    { QUEUE, { SYS_mq_open } },
    { QUEUE, { SYS_mq_unlink } },
#ifdef SYS_open
    { OPEN, { SYS_open } },
#endif
    { OPEN, { SYS_openat } },
    { OPEN, { SYS_openat2 } },
    { FILE_CHANGE, { SYS_ioctl, HOLD_IF_EQUAL, 1, FS_IOC_SETFLAGS } },
    { FILE_CHANGE, { SYS_ioctl, HOLD_IF_EQUAL, 1, FS_IOC_FSSETXATTR } },
    { FILE_CHANGE, { SYS_ioctl, HOLD_IF_EQUAL, 1, FS_IOC_SETVERSION } },
    { FILE_CHANGE, { SYS_ioctl, HOLD_IF_EQUAL, 1, FS_IOC_ENABLE_VERITY } },
    { FILE_CHANGE, { SYS_fcntl, HOLD_IF_EQUAL, 1, F_SETLEASE } }, /* it makes others' opens wait */
    { TERMINAL, { SYS_ioctl, HOLD_IF_EQUAL, 1, TIOCGPTPEER } },
    { TERMINAL, { SYS_openat } },
};

static bool is_needed(const struct guard *guard, enum topic topic)
{
    int abi = guard->config->landlock_abi;
    switch (topic) {
    case NEW_SOCKET:
        return !guard->spec->net;
    case ADDRESS:
        return !guard->spec->net || abi < RULES_ABI_UNIX_SOCKETS;
    case SIGNAL:
        return abi < RULES_ABI_SCOPES;
    default:
        return true;
    }
}

/* Whether the call can block by itself. One that cannot is made again if a signal cuts its wait for
 * the init short, as no program expects EINTR from it. */
static bool may_wait(const struct guarded *call)
{
    int number = call->hold.number;
    return call->topic == ADDRESS || call->topic == OPEN || number == SYS_ioctl ||
           number == SYS_fcntl || number == SYS_semop || number == SYS_semtimedop ||
           number == SYS_msgsnd || number == SYS_msgrcv;
}

void guard_open(struct guard *guard, const struct sandbox_config *config,
                const struct sandbox_spec *spec, struct buffer *code)
{
    *guard = (struct guard){ config, spec, .sockets = { config, spec } };
    for (size_t i = 0; i < COUNT_OF(guarded); i++) {
        if (!is_needed(guard, guarded[i].topic))
            continue;
        filter_add_hold(code, &guarded[i].hold);
        if (!may_wait(&guarded[i]))
            filter_note_path_call(guarded[i].hold.number);
    }
}

static struct guard_verdict judge(struct guard *guard, const struct detours *detours,
                                  enum topic topic, const struct held_call *call)
{
    switch (topic) {
    case NEW_SOCKET:
    case ADDRESS:
        return sockets_judge(&guard->sockets, call);
    case SIGNAL:
    case PROCESS: {
        struct guard_verdict verdict = targets_judge(call);
        if (verdict.action == GUARD_GO_ON && call->kind == CALL_CRASH_AHEAD &&
            call->arguments[2] == SIGABRT && !guard->spec->no_evidence)
            verdict.action = GUARD_NOT_MINE;
        return verdict;
    }
    case SYSTEM_V:
        return ipc_judge(&guard->ipc, call, detour_has_made(detours, call));
    case OPEN:
        return descriptors_judge_open(guard->config, call);
    case FILE_CHANGE:
        return descriptors_judge_change(guard->spec, call);
    case TERMINAL:
        return terminals_judge(call);
    default:
        return guard_refuse(ENOSYS, xstrdup("the sandbox denied POSIX message queues, which only "
                                            "--sandbox full can keep apart"));
    }
}

static void report_refusal(struct guard *guard, int channel_fd, const char *refusal)
{
    if (guard->refusals.count >= REFUSALS_NAMED_MAX || strings_contain(&guard->refusals, refusal))
        return;
    strings_add(&guard->refusals, refusal);
    struct report report = { .kind = REPORT_REFUSED };
    snprintf(report.text, sizeof report.text, "%s", refusal);
    report_send(channel_fd, &report, -1);
}

/* Gives false if the thread has left its call. */
static bool answer(int listener_fd, const struct held_call *call, struct guard_verdict verdict)
{
    if (verdict.action == GUARD_GIVE_FD) {
        auto_close int fd = (int)verdict.value;
        struct seccomp_notif_addfd copy = { .id = call->id,
                                            .flags = SECCOMP_ADDFD_FLAG_SEND,
                                            .srcfd = (uint32_t)fd,
                                            .newfd_flags = verdict.closes_on_exec ? O_CLOEXEC : 0 };
        if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &copy) >= 0)
            return true;
        verdict = guard_give(-errno);
    }
    struct seccomp_notif_resp response = { .id = call->id };
    if (verdict.action == GUARD_GO_ON)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (verdict.value < 0)
        response.error = (int32_t)verdict.value;
    else
        response.val = verdict.value;
    return ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &response) == 0;
}

/* The kernel drops an answer that comes together with a signal, and does not tell. So the thread
 * makes such a call again under the tracer, which sees how it ends. */
static bool begin_watching(struct guard *guard, struct detours *detours, int listener_fd,
                           const struct held_call *call)
{
    if (!ipc_is_exclusive(call) || detour_has_made(detours, call))
        return false;
    struct detour_plan plan = { .on_success = ipc_confirm, .context = &guard->ipc };
    memcpy(plan.arguments, call->arguments, sizeof plan.arguments);
    tracer_take(call->tid);
    return !filter_call_waits(listener_fd, call) || detour_begin(detours, call, &plan);
}

bool guard_answer(struct guard *guard, struct detours *detours, int listener_fd, int channel_fd,
                  const struct held_call *call)
{
    for (size_t i = 0; guard->config && i < COUNT_OF(guarded); i++) {
        if (!filter_hold_matches(&guarded[i].hold, call) || !is_needed(guard, guarded[i].topic))
            continue;
        if (begin_watching(guard, detours, listener_fd, call))
            return true;
        struct guard_verdict verdict = judge(guard, detours, guarded[i].topic, call);
        auto_free char *refusal = verdict.refusal;
        if (refusal)
            report_refusal(guard, channel_fd, refusal);
        if (verdict.action != GUARD_NOT_MINE) {
            /* After a signal the call comes again, and must not find its own object. */
            if (!answer(listener_fd, call, verdict) && verdict.has_made_ipc)
                ipc_remove_last(&guard->ipc);
            return true;
        }
    }
    return false;
}

void guard_close(struct guard *guard)
{
    ipc_remove_all(&guard->ipc);
}
