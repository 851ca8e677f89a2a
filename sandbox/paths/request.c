#include "sandbox/paths/request.h"

#include "sandbox/crash/maps.h"
#include "sandbox/paths/proxy.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

static uint64_t argument(const struct path_request *request, char letter)
{
    int at = path_call_argument(request->kind, letter);
    return at < 0 ? 0 : request->call->arguments[at];
}

static int read_open_flags(struct path_request *request)
{
    const uint64_t *arguments = request->call->arguments;
    int at = path_call_argument(request->kind, 'x');
    struct open_how how = { O_WRONLY | O_CREAT | O_TRUNC, arguments[1] };
    if (at >= 0)
        how = (struct open_how){ arguments[at], arguments[at + 1] };
    else if (request->call->number == SYS_openat2 &&
             !memory_read(request->call->tid, arguments[2], &how, sizeof how))
        return EFAULT;
    request->open_flags = (int)how.flags;
    if (how.flags & O_PATH)
        request->open_flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
    request->open_mode = how.mode & 07777;
    request->restricts_walk = how.resolve;
    return 0;
}

bool path_request_writes(const struct path_request *request)
{
    return request->open_flags & (O_ACCMODE | O_TRUNC);
}

bool path_request_empties(const struct path_request *request)
{
    return (request->open_flags & O_TRUNC) && !request->restricts_walk;
}

bool path_request_exchanges(const struct path_request *request)
{
    return request->call->number == SYS_renameat2 &&
           (request->call->arguments[4] & RENAME_EXCHANGE);
}

static void order_open(const struct path_request *request, struct walk_order *order)
{
    int flags = request->open_flags;
    bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    order->changes = path_request_writes(request) || (flags & O_CREAT);
    order->last = is_exclusive ? LAST_NAMED : flags & O_NOFOLLOW ? LAST_KEPT : LAST_FOLLOWED;
    order->want = is_exclusive || (flags & O_DIRECTORY) ? SANDBOX_WANT_NAME
                  : path_request_empties(request)       ? SANDBOX_WANT_DIGEST
                                                        : SANDBOX_WANT_CONTENT;
}

/* A file that is changed, moved or linked gets a copy, which needs its content. */
static void order_walk(const struct path_request *request, bool is_first, struct walk_order *order)
{
    const struct path_call *kind = request->kind;
    uint64_t flags = argument(request, 'F');
    bool keeps = (flags & AT_SYMLINK_NOFOLLOW) || (argument(request, 'w') & IN_DONT_FOLLOW) ||
                 (kind->following && kind->shape[0] != 'f') || kind->action == PATH_READ_LINK;
    if (kind->action == PATH_LINK || request->call->number == SYS_name_to_handle_at)
        keeps = !(flags & AT_SYMLINK_FOLLOW);
    order->last = keeps ? LAST_KEPT : LAST_FOLLOWED;
    switch (kind->action) {
    case PATH_OPEN:
        order_open(request, order);
        break;
    case PATH_EXECUTE:
    case PATH_ALTER:
    case PATH_WATCH:
        order->want = SANDBOX_WANT_CONTENT;
        order->changes = kind->action == PATH_ALTER;
        break;
    case PATH_LINK:
    case PATH_RENAME:
    case PATH_MAKE:
    case PATH_REMOVE:
    case PATH_BIND: {
        bool is_source = is_first && (kind->action == PATH_LINK || kind->action == PATH_RENAME);
        order->changes = true;
        if (is_source || path_request_exchanges(request))
            order->want = SANDBOX_WANT_CONTENT;
        if (!is_source || kind->action != PATH_LINK)
            order->last = LAST_NAMED;
        break;
    }
    default:
        break;
    }
}

/* Leaves `given` empty for any address but a path. */
static int read_socket_path(const struct held_call *call, struct operand *operand)
{
    struct sockaddr_un address = { 0 };
    size_t size = (socklen_t)call->arguments[operand->at + 1];
    if (size <= sizeof address &&
        memory_read(call->tid, call->arguments[operand->at], &address, size) &&
        address.sun_family == AF_UNIX)
        snprintf(operand->given, sizeof operand->given, "%.*s", (int)sizeof address.sun_path,
                 address.sun_path);
    return 0;
}

static int read_operand(struct path_request *request, int at)
{
    const struct held_call *call = request->call;
    const char *shape = request->kind->shape;
    struct operand *operand = &request->operands[request->count];
    int fd_at = shape[at] == 'f' ? at : at && shape[at - 1] == 'd' ? at - 1 : -1;
    int fd = fd_at < 0 ? AT_FDCWD : (int)call->arguments[fd_at];
    operand->at = at;
    operand->order = (struct walk_order){ call->tid, fd, operand->given };
    operand->given[0] = 0;
    bool may_be_empty = shape[at] == 'f' || request->kind->action == PATH_READ_LINK ||
                        (!request->count && (argument(request, 'F') & AT_EMPTY_PATH)) ||
                        (request->kind->action == PATH_ALTER && !call->arguments[at] && fd >= 0);
    int error = shape[at] == 'a' ? read_socket_path(call, operand)
                : shape[at] == 'f' || (may_be_empty && !call->arguments[at])
                    ? 0
                    : proxy_read_text(call->tid, call->arguments[at], operand->given, PATH_MAX);
    if (error || (shape[at] == 'a' && !operand->given[0]))
        return error;
    order_walk(request, !request->count++, &operand->order);
    operand->is_open_file = may_be_empty && !operand->given[0];
    if (operand->is_open_file && fd == AT_FDCWD && shape[at] != 'f')
        strcpy(operand->given, "/proc/self/cwd");
    else if (operand->is_open_file)
        snprintf(operand->given, sizeof operand->given, "/proc/self/fd/%d", fd);
    return 0;
}

int path_request_read(const struct held_call *call, const struct path_call *kind,
                      struct path_request *ret)
{
    memset(ret, 0, offsetof(struct path_request, operands));
    ret->call = call;
    ret->kind = kind;
    ret->operands[0].place.mode = 0;
    int error = kind->action == PATH_OPEN ? read_open_flags(ret) : 0;
    for (int at = 0; kind->shape[at] && !error; at++)
        if (strchr("pfa", kind->shape[at]))
            error = read_operand(ret, at);
    return error;
}
