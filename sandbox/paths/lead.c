#include "sandbox/paths/lead.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/confine/rules.h"
#include "sandbox/crash/maps.h"
#include "sandbox/paths/exec.h"
#include "sandbox/paths/proxy.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define IS_TRACED "to a process that a debugger traces"

enum {
    ARGUMENTS_MAX = 1024 * 1024
};

static bool is_direct(const struct place *place)
{
    return place->is_direct && place->where != IN_LOWER;
}

static bool plan_address(struct test_files *files, const struct operand *operand,
                         struct detour_plan *plan)
{
    struct sockaddr_un address = { AF_UNIX };
    auto_free char *real = test_files_real_path(files, &operand->place);
    auto_free char *path = strlen(real) < sizeof address.sun_path
                               ? xstrdup(real)
                               : test_files_short_path(files, &operand->place);
    if (strlen(path) >= sizeof address.sun_path)
        return false;
    strcpy(address.sun_path, path);
    size_t size = offsetof(struct sockaddr_un, sun_path) + strlen(path) + 1;
    detour_plan_point(plan, operand->at, &address, size);
    plan->arguments[operand->at + 1] = size;
    return true;
}

/* Gives false if a real path is too long for the call. */
static bool plan_detour(struct test_files *files, const struct path_request *request,
                        struct detour_plan *plan)
{
    memcpy(plan->arguments, request->call->arguments, sizeof plan->arguments);
    for (size_t i = 0; i < request->count; i++) {
        const struct operand *operand = &request->operands[i];
        if (request->kind->shape[operand->at] == 'a')
            return plan_address(files, operand, plan);
        auto_free char *real = test_files_real_path(files, &operand->place);
        if (strlen(real) >= PATH_MAX)
            return false;
        if (!is_direct(&operand->place))
            detour_plan_point(plan, operand->at, real, strlen(real) + 1);
    }
    return true;
}

/* Opens the place itself, or for a call about a name its folder, and gives a path to it by that
 * descriptor. */
static char *open_for_proxy(const struct test_files *files, const struct operand *operand,
                            bool is_about_name, int *ret_fd)
{
    const struct place *place = &operand->place;
    auto_free char *folder = is_about_name ? path_parent(place->path) : NULL;
    *ret_fd = folder ? file_open_beneath(files->upper.fd, path_from_root(folder), O_PATH, 0)
                     : test_files_open_place(files, place, O_PATH, 0);
    if (*ret_fd < 0 && operand->is_open_file)
        errno = EBADF;
    return *ret_fd < 0 ? NULL
           : folder
               ? xformat("/proc/self/fd/%d/%s%s", *ret_fd, path_name(place->path), place->suffix)
               : xformat("/proc/self/fd/%d", *ret_fd);
}

/* Gives 0 if the file is the test's to alter, or the answer to the call. A device's times may be
 * set by anyone who can write to it, as `touch /dev/null` does, and nothing depends on them. */
static long check_own(const struct test_files *files, const struct path_request *request,
                      const char *link)
{
    struct stat info;
    auto_free char *real = file_read_link(AT_FDCWD, link);
    if (real && rules_is_own_file(real, files->scratch))
        return 0;
    bool touches_device =
        strchr(request->kind->shape, 'i') && stat(link, &info) == 0 && S_ISCHR(info.st_mode);
    return touches_device ? 1 : -EROFS;
}

static enum served by_proxy(const struct answerer *answerer, const struct path_request *request)
{
    const struct test_files *files = answerer->files;
    enum path_action action = request->kind->action;
    bool is_about_name = action != PATH_LOOK && action != PATH_ALTER;
    auto_close int first_fd = -1, second_fd = -1;
    auto_free char *first = open_for_proxy(files, &request->operands[0], is_about_name, &first_fd);
    auto_free char *second = first && request->count > 1
                                 ? open_for_proxy(files, &request->operands[1], true, &second_fd)
                                 : NULL;
    if (!first || (request->count > 1 && !second))
        return answer_with(answerer, request->call, -errno);
    long result = action == PATH_ALTER && files->spec->level == SANDBOX_LANDLOCK
                      ? check_own(files, request, first)
                      : 0;
    result = result ? SMALLER(result, 0)
                    : proxy_call(answerer->calls_fd, request->kind, request->call, AT_FDCWD,
                                 (const char *[]){ first, second });
    return answer_with(answerer, request->call, result);
}

/* A short way for stat() and its like, which are most of a test's calls. It opens no file first:
 * Landlock hides no file's attributes, so a test would gain nothing by swapping a link in. */
static enum served look_by_proxy(const struct answerer *answerer,
                                 const struct path_request *request)
{
    const struct test_files *files = answerer->files;
    const struct place *place = &request->operands[0].place;
    if (place->where == IN_RUNNER || request->kind->shape[0] != 'd')
        return by_proxy(answerer, request);
    int dir_fd = place->where == IN_UPPER ? files->upper.fd
                                          : lower_layer_fd(files->lower, place->entry->layer);
    return answer_with(answerer, request->call,
                       proxy_call(answerer->calls_fd, request->kind, request->call, dir_fd,
                                  (const char *[]){ path_from_root(place->path) }));
}

/* The kernel passes on no descriptor of the O_PATH kind, so the test gets one for reading. Without
 * O_NONBLOCK, a FIFO that took the file's place would hold the init up for good. */
static int open_for_test(const struct test_files *files, const struct path_request *request,
                         int flags)
{
    const struct place *place = &request->operands[0].place;
    bool makes = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = makes ? request->open_mode & ~process_umask(request->call->tid) : 0;
    int extra = place->where == IN_UPPER ? O_NONBLOCK : 0;
    int fd = test_files_open_place(files, place, (flags & ~O_PATH) | extra, mode);
    if (fd >= 0 && (extra & ~flags))
        (void)fcntl(fd, F_SETFL, flags);
    return fd;
}

/* Empties a file only once the thread has its descriptor. */
static int hand_over_and_empty(const struct answerer *answerer, const struct path_request *request,
                               int fd)
{
    auto_free char *link = xformat("/proc/self/fd/%d", fd);
    auto_close int writing_fd = open(link, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    int number = writing_fd < 0
                     ? -1
                     : answer_lend_fd(answerer, request->call, fd, request->open_flags & O_CLOEXEC);
    if (number < 0 || ftruncate(writing_fd, 0) < 0)
        return -1;
    answer_with(answerer, request->call, number);
    return number;
}

static void remove_made(const struct test_files *files, const struct place *place)
{
    auto_free char *folder = path_parent(place->path);
    auto_close int fd = file_open_beneath(files->upper.fd, path_from_root(folder), O_PATH, 0);
    (void)unlinkat(fd, path_name(place->path), 0);
}

/* The thread may have no room for a descriptor, or be gone. Then no file is left made or emptied.
 */
static enum served open_by_proxy(const struct answerer *answerer,
                                 const struct path_request *request)
{
    struct test_files *files = answerer->files;
    const struct place *place = &request->operands[0].place;
    int flags = request->open_flags;
    auto_close int fd =
        !place->mode && (flags & O_CREAT) ? open_for_test(files, request, flags | O_EXCL) : -1;
    bool is_made = fd >= 0;
    bool empties_later =
        (flags & O_TRUNC) && !is_made && !request->has_empty_copy && !S_ISDIR(place->mode);
    if (!is_made)
        fd = open_for_test(files, request, empties_later ? flags & ~O_TRUNC : flags);
    if (fd >= 0 && place->where == IN_LOWER) {
        place->entry->was_opened = true;
        opens_note(answerer->opens, place->path, answerer->channel_fd);
    }
    if (fd >= 0 &&
        (empties_later ? hand_over_and_empty(answerer, request, fd)
                       : answer_with_fd(answerer, request->call, fd, flags & O_CLOEXEC)) >= 0)
        return SERVED;
    int error = errno == EINPROGRESS ? EIO : errno;
    if (is_made)
        remove_made(files, place);
    if (request->has_empty_copy)
        upper_drop_copy(&files->upper, place->path);
    return answer_with(answerer, request->call, -error);
}

static bool can_go_by_proxy(const struct path_request *request)
{
    const struct place *place = &request->operands[0].place;
    if (place->where == IN_RUNNER ||
        (request->count > 1 && request->operands[1].place.where == IN_RUNNER))
        return false;
    switch (request->kind->action) {
    case PATH_OPEN:
        return !place->mode || S_ISREG(place->mode) || S_ISDIR(place->mode);
    case PATH_MAKE:
    case PATH_REMOVE:
    case PATH_RENAME:
    case PATH_LINK:
        return true;
    default:
        return false;
    }
}

static bool only_reads(const struct path_request *request)
{
    const struct place *place = &request->operands[0].place;
    return request->kind->action == PATH_OPEN && can_go_by_proxy(request) &&
           (place->where == IN_LOWER ||
            !(request->open_flags & (O_ACCMODE | O_TRUNC | O_CREAT | O_PATH)));
}

enum served lead_call(struct answerer *answerer, const struct path_request *request)
{
    struct test_files *files = answerer->files;
    enum path_action action = request->kind->action;
    const struct operand *first = &request->operands[0];
    /* Only of an open that it makes itself does the init learn whether it has failed. */
    if (request->has_empty_copy)
        return open_by_proxy(answerer, request);
    bool all_are_direct = true;
    for (size_t i = 0; i < request->count; i++)
        all_are_direct &= is_direct(&request->operands[i].place);
    if (all_are_direct && (action != PATH_ALTER || files->spec->level != SANDBOX_LANDLOCK))
        return SERVED_BY_KERNEL;
    if (action == PATH_LOOK || action == PATH_ALTER)
        return (action == PATH_LOOK ? look_by_proxy : by_proxy)(answerer, request);
    /* Programs then do without openat2(), as on an older kernel. */
    if (request->restricts_walk)
        return answer_with(answerer, request->call, -ENOSYS);
    if (only_reads(request))
        return open_by_proxy(answerer, request);

    auto_detour_plan struct detour_plan plan = { 0 };
    bool has_proxy = can_go_by_proxy(request), fits = plan_detour(files, request, &plan);
    if (fits && (!has_proxy || plan.data.size <= DETOUR_SPARE_BYTES) &&
        answer_by_detour(answerer, request->call, &plan))
        return SERVED;
    if (has_proxy)
        return (action == PATH_OPEN ? open_by_proxy : by_proxy)(answerer, request);
    return answer_unserved(answerer, request->call, first->given,
                           fits ? IS_TRACED : "as its path on the runner would be too long");
}

/* The script's interpreter and name, and then the thread's own arguments but the first. */
static int plan_arguments(const struct held_call *call, int at, const struct strings *first,
                          struct detour_plan *plan)
{
    ARRAY(uint64_t) words = { 0 };
    array_each(argument, first)
        array_push(&words, detour_plan_add(plan, *argument, strlen(*argument) + 1));
    uint64_t word = call->arguments[at];
    int error = 0;
    for (size_t i = 0; word && !error; i++) {
        if (!memory_read(call->tid, call->arguments[at] + i * sizeof word, &word, sizeof word))
            error = EFAULT;
        else if (i > ARGUMENTS_MAX)
            error = E2BIG;
        else if (i && word)
            array_push(&words, word);
    }
    array_push(&words, 0);
    detour_plan_point(plan, at, words.items, words.count * sizeof word);
    for (size_t i = 0; i < first->count; i++)
        array_push(&plan->offset_words, plan->arguments[at] + i * sizeof word);
    free(words.items);
    return error;
}

/* A shell passes one string as both the path and the first argument, so that gets a copy. */
static bool keep_first_argument(const struct answerer *answerer, const struct held_call *call,
                                const struct operand *operand)
{
    uint64_t list = call->arguments[operand->at + 1], first;
    struct registers registers;
    if (!memory_read(call->tid, list, &first, sizeof first) ||
        first != call->arguments[operand->at])
        return true;
    size_t size = strlen(operand->given) + 1;
    registers_read_sleeping(call->tid, &registers);
    first = registers.values[ARCH_DWARF_SP] - DETOUR_SPARE_BYTES - size;
    return registers.known && !proxy_write(answerer->calls_fd, call, first, operand->given, size) &&
           !proxy_write(answerer->calls_fd, call, list, &first, sizeof first);
}

/* The init can open terminals and its own memory, which the test must not get. */
static int open_program(const char *path)
{
    struct stat info;
    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    auto_free char *link = xformat("/proc/self/fd/%d", fd);
    bool is_program = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & 0111);
    errno = EACCES;
    return is_program ? open(link, O_RDONLY | O_CLOEXEC) : -1;
}

/* A debugger's child has no registers that the init could change. So it gets a descriptor of the
 * program, and a path to that is written over its own, which it needs no more. */
static enum served exec_while_traced(struct answerer *answerer, const struct path_request *request)
{
    const struct operand *operand = &request->operands[0];
    const struct held_call *call = request->call;
    auto_exec_plan struct exec_plan plan = { 0 };
    int error = exec_plan_make(answerer->files, &operand->order, true, &plan);
    if (error || !plan.program)
        return error ? answer_with(answerer, call, -error) : SERVED_BY_KERNEL;
    auto_close int fd = plan.arguments.count ? -1 : open_program(plan.program);
    if (fd < 0 && !plan.arguments.count)
        return answer_with(answerer, call, -errno);
    int lent_fd = fd < 0 ? -1 : answer_lend_fd(answerer, call, fd, true);
    auto_free char *path = xformat("/dev/fd/%d", lent_fd);
    if (lent_fd >= 0 && strlen(path) <= strlen(operand->given) &&
        keep_first_argument(answerer, call, operand) &&
        !proxy_write(answerer->calls_fd, call, call->arguments[operand->at], path,
                     strlen(path) + 1))
        return SERVED_BY_KERNEL;
    return answer_unserved(answerer, call, operand->given, IS_TRACED);
}

enum served lead_exec(struct answerer *answerer, const struct path_request *request)
{
    const struct operand *operand = &request->operands[0];
    const struct held_call *call = request->call;
    auto_exec_plan struct exec_plan exec = { 0 };
    auto_detour_plan struct detour_plan plan = { 0 };
    int error =
        operand->is_open_file ? 0 : exec_plan_make(answerer->files, &operand->order, false, &exec);
    if (!error && !exec.program)
        return SERVED_BY_KERNEL;
    memcpy(plan.arguments, call->arguments, sizeof plan.arguments);
    if (!error && exec.arguments.count)
        error = plan_arguments(call, operand->at + 1, &exec.arguments, &plan);
    if (error)
        return answer_with(answerer, call, -error);
    detour_plan_point(&plan, operand->at, exec.program, strlen(exec.program) + 1);
    return answer_by_detour(answerer, call, &plan) ? SERVED : exec_while_traced(answerer, request);
}
