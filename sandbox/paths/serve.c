#include "sandbox/paths/serve.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/paths/exec.h"
#include "sandbox/paths/lead.h"
#include "sandbox/paths/proxy.h"
#include "sandbox/processes.h"

#include <fcntl.h>
#include <unistd.h>

static bool is_confined(const struct answerer *answerer)
{
    return answerer->files->spec->level == SANDBOX_LANDLOCK;
}

/* The kernel would read or count the names in the folder, or tell of each that is placed later. */
static bool needs_children(const struct path_request *request, const struct operand *operand)
{
    enum path_action action = request->kind->action;
    return S_ISDIR(operand->place.mode) &&
           (action == PATH_OPEN
                ? !(request->open_flags & (O_PATH | O_ACCMODE))
                : action == PATH_REMOVE || action == PATH_RENAME || action == PATH_WATCH);
}

static bool is_moved(const struct path_request *request, const struct operand *operand)
{
    return request->kind->action == PATH_RENAME &&
           (operand == request->operands || path_request_exchanges(request));
}

/* With mounts, all that is left to do after the walk. */
static int fetch_folder(const struct test_files *files, const struct path_request *request,
                        const struct operand *operand)
{
    struct lower_entry *folder;
    if (!needs_children(request, operand))
        return 0;
    int error = lower_find(files->lower, operand->place.path, SANDBOX_WANT_NAME, &folder);
    if (error || !S_ISDIR(folder->mode))
        return error;
    return is_moved(request, operand) ? lower_fetch_whole(files->lower, folder)
                                      : lower_list(files->lower, folder, NULL, NULL);
}

/* Lock files are opened with O_CREAT, and a lock on a lower file would be every test's. */
static bool needs_copy(const struct path_request *request)
{
    return path_request_writes(request) || (request->open_flags & O_CREAT);
}

/* A file that the test may not write gets no copy, least of all an empty one. */
static int prepare_open(struct upper *upper, struct path_request *request,
                        const struct place *place)
{
    int flags = request->open_flags;
    if (place->where != IN_LOWER)
        return 0;
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return EEXIST;
    if (!S_ISREG(place->mode))
        return upper_place(upper, place->path);
    if (flags & O_DIRECTORY)
        return ENOTDIR;
    if (path_request_writes(request) && !(place->mode & S_IWUSR))
        return EACCES;
    request->has_empty_copy = path_request_empties(request);
    return needs_copy(request) ? upper_place_copy(upper, place->path, !request->has_empty_copy) : 0;
}

static int prepare_name(struct upper *upper, struct path_request *request,
                        const struct operand *operand)
{
    const struct place *place = &operand->place;
    int error;
    switch (request->kind->action) {
    case PATH_OPEN:
        return prepare_open(upper, request, place);
    case PATH_LOOK: /* a folder must be the one that an open would give */
        return S_ISDIR(place->mode) ? upper_place(upper, place->path) : 0;
    case PATH_REMOVE:
        error = upper_place(upper, place->path);
        return error ? error : upper_note_removal(upper, place->path);
    default:
        if (is_moved(request, operand))
            return upper_place_whole(upper, place->path);
        return operand->order.want == SANDBOX_WANT_CONTENT
                   ? upper_place_copy(upper, place->path, true)
                   : upper_place(upper, place->path);
    }
}

static bool may_make(const struct path_request *request, const struct operand *operand)
{
    enum path_action action = request->kind->action;
    return action == PATH_MAKE || action == PATH_BIND || (request->open_flags & O_CREAT) ||
           operand != request->operands;
}

/* Without mounts: puts into the upper folder what the call needs there. Only a file or link that is
 * read stays in a lower one. */
static int prepare(struct test_files *files, struct path_request *request, struct operand *operand)
{
    struct place *place = &operand->place;
    if (!place->mode) {
        auto_free char *parent = path_parent(place->path);
        return may_make(request, operand) ? upper_place(&files->upper, parent) : ENOENT;
    }
    int error =
        needs_children(request, operand) ? upper_place_children(&files->upper, place->path) : 0;
    error = error ? error : prepare_name(&files->upper, request, operand);
    bool is_read =
        request->kind->action == PATH_LOOK
            ? !S_ISDIR(place->mode)
            : request->kind->action == PATH_OPEN && S_ISREG(place->mode) && !needs_copy(request);
    if (!is_read)
        place->where = IN_UPPER;
    return error;
}

/* A descriptor of a lower file stays one, and shows nothing of what is written to the copy. */
static void check_readers(struct answerer *answerer, const struct path_request *request)
{
    const struct place *place = &request->operands[0].place;
    if (!path_request_writes(request) || !place->entry || !place->entry->was_opened)
        return;
    auto_strings struct strings lower = { 0 };
    auto_processes struct processes own = { 0 };
    strings_format(&lower, "%s%s", answerer->files->layers[place->entry->layer], place->path);
    processes_list(&own);
    array_each(pid, &own.pids) {
        if (!process_holds(*pid, &lower) || process_is_ending(*pid))
            continue;
        auto_free char *why = xformat(
            "%.1000s keeps its old bytes where the test had opened it for reading", place->path);
        answer_doubt(answerer, why);
    }
}

static enum served tell_text(const struct answerer *answerer, const struct path_request *request,
                             const char *text)
{
    const uint64_t *room = &request->call->arguments[path_call_argument(request->kind, 'O')];
    bool is_link = request->kind->action == PATH_READ_LINK;
    size_t size = is_link ? SMALLER(strlen(text), (size_t)(int)room[1]) : strlen(text) + 1;
    int error = is_link && (int)room[1] <= 0 ? EINVAL
                : !is_link && size > room[1]
                    ? ERANGE
                    : proxy_write(answerer->calls_fd, request->call, room[0], text, size);
    return answer_with(answerer, request->call, error ? -error : (long)size);
}

static enum served tell_folder(const struct answerer *answerer, const struct path_request *request)
{
    struct stat info;
    auto_free char *link = xformat("/proc/%d/cwd", request->call->tid),
                   *real = file_read_link(AT_FDCWD, link);
    auto_free char *seen = real ? walker_unalias(answerer->files->walker, real) : NULL;
    return seen && stat(link, &info) == 0 && info.st_nlink ? tell_text(answerer, request, seen)
                                                           : SERVED_BY_KERNEL;
}

static enum served tell_link(const struct answerer *answerer, const struct path_request *request)
{
    const struct test_files *files = answerer->files;
    const struct place *place = &request->operands[0].place;
    if (place->where == IN_RUNNER && place->is_direct && !path_below(place->path, "/proc"))
        return SERVED_BY_KERNEL;
    if (!S_ISLNK(place->mode))
        return answer_with(answerer, request->call, place->mode ? -EINVAL : -ENOENT);
    if (place->where == IN_LOWER)
        return tell_text(answerer, request, place->entry->target);
    auto_free char *target = place->where == IN_UPPER
                                 ? file_read_link(files->upper.fd, path_from_root(place->path))
                                 : file_read_link(AT_FDCWD, place->path);
    auto_free char *seen =
        target && place->where == IN_RUNNER ? walker_unalias(files->walker, target) : NULL;
    if (!seen && place->where == IN_RUNNER && place->is_direct)
        return SERVED_BY_KERNEL;
    return target ? tell_text(answerer, request, seen ? seen : target)
                  : answer_with(answerer, request->call, -errno);
}

/* A call about an open file is one about its path, if the test was given that. */
static bool needs_walk(const struct test_files *files, const struct path_request *request,
                       struct operand *operand)
{
    if (!operand->is_open_file)
        return true;
    operand->order.last = LAST_FOLLOWED;
    auto_free char *link =
        xformat("/proc/%d/%s", request->call->tid, path_below(operand->given, "/proc/self"));
    auto_free char *real =
        request->kind->action == PATH_ALTER ? file_read_link(AT_FDCWD, link) : NULL;
    auto_free char *seen = real ? walker_unalias(files->walker, real) : NULL;
    if (seen && lower_recall(files->lower, seen))
        return true;
    operand->place = (struct place){ IN_RUNNER, S_IFLNK, .is_direct = true, .is_through_proc = true,
                                     .suffix = "" };
    strcpy(operand->place.path, link);
    return false;
}

static int walk_operands(struct answerer *answerer, struct path_request *request)
{
    struct test_files *files = answerer->files;
    int error = 0;
    for (size_t i = 0; i < request->count && !error; i++) {
        struct operand *operand = &request->operands[i];
        if (needs_walk(files, request, operand))
            error = walk(files->walker, &operand->order, &operand->place);
        request->is_unsupplied = error && operand->place.is_unsupplied;
    }
    if (error == EOVERFLOW)
        answer_doubt(answerer, "rrun cannot follow a path that is longer than 4095 bytes there");
    return error;
}

/* Opening a FIFO, and reaching a socket, can wait by themselves, and a signal then ends them. */
static void note_wait(const struct answerer *answerer, const struct path_request *request)
{
    enum path_action action = request->kind->action;
    bool may_wait = action == PATH_CONNECT ||
                    (action == PATH_OPEN && S_ISFIFO(request->operands[0].place.mode));
    tracer_note_wait(answerer->tracer, request->call, may_wait);
}

static enum served serve_with_mounts(struct answerer *answerer, struct path_request *request)
{
    struct test_files *files = answerer->files;
    auto_exec_plan struct exec_plan plan = { 0 };
    int error = walk_operands(answerer, request);
    note_wait(answerer, request);
    if (error && !request->is_unsupplied)
        return SERVED_BY_KERNEL;
    for (size_t i = 0; i < request->count && !error; i++)
        if (request->operands[i].place.where != IN_RUNNER)
            error = fetch_folder(files, request, &request->operands[i]);
    if (!error && request->kind->action == PATH_EXECUTE && !request->operands[0].is_open_file)
        error = exec_plan_make(files, &request->operands[0].order, false, &plan);
    return error ? answer_with(answerer, request->call, -error) : SERVED_BY_KERNEL;
}

/* Landlock does not cover a file's attributes, so there such a call never goes to the kernel with a
 * path that the test could still change. */
static enum served leave_to_kernel(const struct answerer *answerer,
                                   const struct path_request *request, int error)
{
    return is_confined(answerer) && request->kind->action == PATH_ALTER
               ? answer_with(answerer, request->call, -error)
               : SERVED_BY_KERNEL;
}

static enum served serve_without_mounts(struct answerer *answerer, struct path_request *request)
{
    enum path_action action = request->kind->action;
    if (action == PATH_TELL_FOLDER)
        return tell_folder(answerer, request);
    if (action == PATH_EXECUTE)
        return lead_exec(answerer, request);
    int error = walk_operands(answerer, request);
    note_wait(answerer, request);
    if (error == EBADF || error == EOVERFLOW)
        return leave_to_kernel(answerer, request, error);
    if (!error && action == PATH_READ_LINK && !request->operands[0].is_open_file)
        return tell_link(answerer, request);
    for (size_t i = 0; i < request->count && !error; i++)
        if (request->operands[i].place.where != IN_RUNNER)
            error = prepare(answerer->files, request, &request->operands[i]);
    if (error)
        return answer_with(answerer, request->call, -error);
    check_readers(answerer, request);
    return lead_call(answerer, request);
}

enum served serve_call(struct answerer *answerer, const struct held_call *call)
{
    struct path_request request;
    if (detour_has_made(&answerer->tracer->detours, call))
        return SERVED_BY_KERNEL;
    int error = path_request_read(call, path_call_find(call->number), &request);
    if (error == EPERM)
        answer_doubt(answerer,
                     "rrun cannot see the paths of a process that lets nobody read its memory");
    if (error)
        return leave_to_kernel(answerer, &request, error);
    return answerer->files->has_mounts ? serve_with_mounts(answerer, &request)
                                       : serve_without_mounts(answerer, &request);
}
