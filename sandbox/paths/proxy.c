#include "sandbox/paths/proxy.h"

#include "sandbox/crash/maps.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    USUAL_TEXT_BYTES = 256
};

int proxy_write(int calls_fd, const struct held_call *call, uint64_t address, const void *data,
                size_t size)
{
    if (!filter_call_waits(calls_fd, call))
        return ESRCH;
    return memory_transfer(call->tid, address, (void *)data, size, true) == (ssize_t)size ? 0
                                                                                          : EFAULT;
}

int proxy_read_text(pid_t tid, uint64_t address, char *ret, size_t size)
{
    for (size_t wanted = SMALLER(size, USUAL_TEXT_BYTES);; wanted = size) {
        ssize_t got = memory_transfer(tid, address, ret, wanted, false);
        if (got < 0)
            return errno;
        if (memchr(ret, 0, (size_t)got))
            return 0;
        if ((size_t)got < wanted || wanted == size)
            return (size_t)got < wanted ? EFAULT : ENAMETOOLONG;
    }
}

struct proxy {
    const struct path_call *kind;
    const struct held_call *call;
    int dir_fd;
    const char *const *paths;
    uint64_t arguments[8];
    size_t count;
    void *output;
    size_t output_at;
    struct arena arena;
};

static void add(struct proxy *proxy, uint64_t value)
{
    proxy->arguments[proxy->count++] = value;
}

static int add_bytes(struct proxy *proxy, size_t at, size_t size, bool is_input)
{
    uint64_t address = proxy->call->arguments[at];
    void *bytes = address ? arena_alloc(&proxy->arena, size) : NULL;
    add(proxy, (uintptr_t)bytes);
    if (is_input)
        return !bytes || memory_read(proxy->call->tid, address, bytes, size) ? 0 : EFAULT;
    proxy->output = bytes;
    proxy->output_at = at;
    return 0;
}

/* The kernel reads and writes no more than XATTR_SIZE_MAX bytes, whatever the count. */
static int add_argument(struct proxy *proxy, size_t at)
{
    const struct path_call *kind = proxy->kind;
    const uint64_t *given = proxy->call->arguments;
    char letter = kind->shape[at], *text;
    switch (letter) {
    case 'f':
    case 'p':
        if (letter == 'f' && string_ends_with(kind->following, "at"))
            add(proxy, (uint64_t)AT_FDCWD);
        add(proxy, (uintptr_t)*proxy->paths++);
        return 0;
    case 'd':
        add(proxy, (uint64_t)proxy->dir_fd);
        return 0;
    case 'F':
        add(proxy,
            (given[at] & ~(uint64_t)(AT_SYMLINK_NOFOLLOW | AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) |
                (proxy->dir_fd == AT_FDCWD ? 0 : AT_SYMLINK_NOFOLLOW));
        return 0;
    case 's':
        add(proxy, (uintptr_t)(text = arena_alloc(&proxy->arena, PATH_MAX)));
        return proxy_read_text(proxy->call->tid, given[at], text, PATH_MAX);
    case 'i':
    case 'o':
        return add_bytes(proxy, at, kind->size, letter == 'i');
    case 'I':
    case 'O':
        return add_bytes(proxy, at, SMALLER(given[at + 1], XATTR_SIZE_MAX), letter == 'I');
    default:
        add(proxy, given[at]);
        return 0;
    }
}

static long perform(int calls_fd, struct proxy *proxy)
{
    const struct path_call *kind = proxy->kind;
    const struct held_call *call = proxy->call;
    int error = 0;
    for (size_t at = 0; kind->shape[at] && !error; at++)
        error = add_argument(proxy, at);
    if (error)
        return -error;
    const uint64_t *own = proxy->arguments;
    if (kind->action == PATH_MAKE)
        umask(process_umask(call->tid));
    long result =
        syscall(path_call_following(kind, call->number), own[0], own[1], own[2], own[3], own[4]);
    error = result < 0 ? errno : 0;
    if (kind->action == PATH_MAKE)
        umask(0);
    if (error || !proxy->output)
        return error ? -error : result;
    size_t size =
        kind->size ? kind->size : SMALLER((size_t)result, call->arguments[proxy->output_at + 1]);
    error = proxy_write(calls_fd, call, call->arguments[proxy->output_at], proxy->output, size);
    return error ? -error : result;
}

long proxy_call(int calls_fd, const struct path_call *kind, const struct held_call *call,
                int dir_fd, const char *const *paths)
{
    struct proxy proxy = { kind, call, dir_fd, paths };
    long result = perform(calls_fd, &proxy);
    arena_clear(&proxy.arena);
    return result;
}
