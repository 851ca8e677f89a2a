#include "sandbox/paths/paths.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "sandbox/paths/answer.h"
#include "sandbox/paths/calls.h"
#include "sandbox/paths/exec.h"
#include "sandbox/paths/serve.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Since Linux 6.6, this flag has the test and the init take turns on one processor. */
#define LISTENER_SET_FLAGS _IOW('!', 4, uint64_t)
#define LISTENER_WAKES_IN_STEP 1UL

enum {
    YAMA_ONLY_ADMIN = 2
};

struct paths {
    struct test_files files;
    struct answerer answerer;
    struct held_calls waiting;
};

static const char *find_fault(void)
{
    struct utsname system;
    auto_free char *scope = file_read_line(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope");
    if (uname(&system) < 0 || strverscmp(system.release, "5.14") < 0)
        return "following a test's paths needs Linux 5.14 or later";
    if (scope && strtol(scope, NULL, 10) >= YAMA_ONLY_ADMIN)
        return "following a test's paths needs ptrace, which Yama denies\n"
               "as root: sysctl kernel.yama.ptrace_scope=1";
    /* No process traces itself, so the call fails in any case. */
    if (ptrace(PTRACE_INTERRUPT, getpid(), 0L, 0L) < 0 && errno != ESRCH)
        return "following a test's paths needs ptrace, which is denied here\n"
               "allow it in the container's seccomp profile, as Docker's default does";
    return NULL;
}

static const char *fault;

static void learn_fault(void)
{
    fault = find_fault();
}

const char *sandbox_paths_fault(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, learn_fault);
    return fault;
}

struct paths *paths_open(const struct sandbox_config *config, const struct sandbox_spec *spec,
                         struct error *err)
{
    struct paths *paths = xalloc(sizeof *paths);
    return test_files_open(&paths->files, config, spec, err) < 0 ? NULL : paths;
}

int paths_enter(struct paths *paths, int scratch_fd, struct error *err)
{
    return test_files_enter(&paths->files, scratch_fd, err);
}

struct sock_fprog paths_add_holds(const struct sock_fprog *holds)
{
    struct buffer code = { 0 };
    path_calls_hold(&code);
    buffer_add(&code, holds->filter, holds->len * sizeof *holds->filter);
    return (struct sock_fprog){ (unsigned short)(code.size / sizeof *holds->filter),
                                (void *)code.data };
}

static int walk_and_wait(struct test_files *files, const char *path, enum sandbox_want want,
                         struct place *ret)
{
    struct walk_order order = { getpid(), AT_FDCWD, path, want };
    int error;
    while ((error = walk(files->walker, &order, ret)) == EINPROGRESS)
        lower_take_answers(files->lower);
    return error || ret->mode ? error : ENOENT;
}

int paths_enter_folder(struct paths *paths, const char *path)
{
    struct test_files *files = &paths->files;
    struct place place;
    int error = walk_and_wait(files, path, SANDBOX_WANT_NAME, &place);
    if (files->has_mounts)
        return chdir(path) < 0 ? errno : 0;
    if (error || (place.where == IN_LOWER && (error = upper_place(&files->upper, place.path))))
        return error;
    auto_free char *real = test_files_real_path(files, &place);
    return chdir(real) < 0 ? errno : 0;
}

int paths_prepare_exec(struct paths *paths, char **program, struct strings *arguments)
{
    struct walk_order order = { getpid(), AT_FDCWD, *program, SANDBOX_WANT_CONTENT };
    auto_exec_plan struct exec_plan plan = { 0 };
    int error;
    while ((error = exec_plan_make(&paths->files, &order, false, &plan)) == EINPROGRESS) {
        exec_plan_clear(&plan);
        lower_take_answers(paths->files.lower);
    }
    if (error || !plan.program)
        return error;
    free(*program);
    *program = xstrdup(plan.program);
    if (!plan.arguments.count)
        return 0;
    for (size_t i = 1; i < arguments->count; i++)
        strings_add(&plan.arguments, arguments->items[i]);
    strings_clear(arguments);
    strings_add_all(arguments, &plan.arguments);
    return 0;
}

void paths_start(struct paths *paths, const struct paths_tools *tools)
{
    paths->answerer = (struct answerer){ tools->calls_fd, tools->channel_fd, tools->tracer,
                                         tools->opens, &paths->files };
    (void)ioctl(tools->calls_fd, LISTENER_SET_FLAGS, LISTENER_WAKES_IN_STEP);
    if (strings_contain(&paths->files.spec->allowed_calls, "io_uring"))
        answer_doubt(&paths->answerer, "rrun cannot see the paths that a test gives to io_uring");
}

bool paths_take_call(struct paths *paths, const struct held_call *call)
{
    if (!paths || (call->kind != CALL_PATH && call->kind != CALL_RENAME) ||
        !path_call_find(call->number))
        return false;
    enum served served = serve_call(&paths->answerer, call);
    if (served != SERVED_LATER)
        return served == SERVED;
    /* A thread that a signal has taken out of its call comes with another. */
    array_each(old, &paths->waiting.list)
        if (old->tid == call->tid) {
            *old = *call;
            return true;
        }
    array_push(&paths->waiting.list, *call);
    return true;
}

int paths_answers_fd(const struct paths *paths)
{
    return paths ? lower_answers_fd(paths->files.lower) : -1;
}

void paths_take_answers(struct paths *paths, struct held_calls *ret)
{
    lower_take_answers(paths->files.lower);
    array_each(call, &paths->waiting.list)
        if (filter_call_waits(paths->answerer.calls_fd, call))
            array_push(&ret->list, *call);
    paths->waiting.list.count = 0;
}

static int open_described(void *context, const char *path)
{
    struct place place;
    return walk_and_wait(context, path, SANDBOX_WANT_CONTENT, &place)
               ? -1
               : test_files_open_place(context, &place, O_RDONLY | O_NONBLOCK, 0);
}

static char *name_described(void *context, const char *real)
{
    const struct test_files *files = context;
    return walker_unalias(files->walker, real);
}

struct described_files paths_described_files(struct paths *paths)
{
    if (!paths)
        return (struct described_files){ 0 };
    struct test_files *files = &paths->files;
    struct described_files described = { open_described, name_described, files };
    described.fds[described.fd_count++] = files->upper.fd;
    described.fds[described.fd_count++] = lower_answers_fd(files->lower);
    for (unsigned layer = 0; layer < LOWER_LAYERS; layer++)
        described.fds[described.fd_count++] = lower_layer_fd(files->lower, layer);
    return described;
}
