#include "sandbox/paths/answer.h"

#include "sandbox/channel.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>

enum served answer_with(const struct answerer *answerer, const struct held_call *call, long result)
{
    struct seccomp_notif_resp answer = { call->id, LARGER(result, 0), (int)SMALLER(result, 0) };
    if (result == -EINPROGRESS)
        return SERVED_LATER;
    (void)ioctl(answerer->calls_fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    return SERVED;
}

static int add_fd(const struct answerer *answerer, const struct held_call *call, int fd,
                  uint32_t flags, uint32_t fd_flags)
{
    struct seccomp_notif_addfd copy = {
        .id = call->id, .flags = flags, .srcfd = (uint32_t)fd, .newfd_flags = fd_flags
    };
    return ioctl(answerer->calls_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &copy);
}

int answer_with_fd(const struct answerer *answerer, const struct held_call *call, int fd,
                   bool closes_on_exec)
{
    return add_fd(answerer, call, fd, SECCOMP_ADDFD_FLAG_SEND, closes_on_exec ? O_CLOEXEC : 0);
}

int answer_lend_fd(const struct answerer *answerer, const struct held_call *call, int fd,
                   bool closes_on_exec)
{
    return add_fd(answerer, call, fd, 0, closes_on_exec ? O_CLOEXEC : 0);
}

/* Once the thread is traced, no signal can take it further unseen. */
bool answer_by_detour(const struct answerer *answerer, const struct held_call *call,
                      struct detour_plan *plan)
{
    tracer_take(call->tid);
    return !filter_call_waits(answerer->calls_fd, call) ||
           detour_begin(&answerer->tracer->detours, call, plan);
}

enum served answer_unserved(struct answerer *answerer, const struct held_call *call,
                            const char *path, const char *why)
{
    struct report report = { .kind = REPORT_UNSERVED, .value = true };
    auto_free char *name = filter_name_call(call);
    snprintf(report.text, sizeof report.text, "without mounts, rrun cannot serve %s of %.1000s %s",
             name, path, why);
    if (!answerer->has_given_up)
        report_send(answerer->channel_fd, &report, -1);
    answerer->has_given_up = true;
    return answer_with(answerer, call, -ENOTSUP);
}

void answer_doubt(struct answerer *answerer, const char *why)
{
    struct report report = { .kind = REPORT_UNSERVED };
    snprintf(report.text, sizeof report.text, "without %s, %s",
             answerer->files->has_mounts ? "FUSE" : "mounts", why);
    if (!answerer->has_doubted)
        report_send(answerer->channel_fd, &report, -1);
    answerer->has_doubted = true;
}
