#include "agent/demand/mount.h"

#include "agent/demand/operations.h"
#include "agent/demand/wait.h"
#include "base/fd.h"

#include <unistd.h>

enum {
    REQUESTS_PER_TURN = 32
};

struct fuse_mount {
    struct sandbox_factory *factory;
    struct views *views;
    struct fuse_buf request;
    struct watch readable;
    /* It worked when the agent started. A later loss is a fault of the runner, and no reason to run
     * tests with fewer files. */
    bool is_promised;
    char *fault;
};

static void ignore_log(enum fuse_log_level level, const char *format, va_list args)
{
    (void)level, (void)format, (void)args;
}

static void disconnect(struct fuse_mount *mount)
{
    if (!mount->views->fuse)
        return;
    struct error err;
    error_format(&err, 0, "the runner's FUSE mount was lost");
    array_each(slot, &mount->views->slots)
        if (slot->view && slot->view->client && !slot->view->client->has_folder)
            waits_fail_client(slot->view->client, RRUN__EXIT__OUTCOME__FAULT, &err);
    watch_clear(&mount->readable);
    fuse_session_destroy(mount->views->fuse);
    mount->views->fuse = NULL;
}

static void on_readable(void *context)
{
    struct fuse_mount *mount = context;
    for (int i = 0; i < REQUESTS_PER_TURN; i++) {
        int size = fuse_session_receive_buf(mount->views->fuse, &mount->request);
        if (size == -EAGAIN || size == -EINTR)
            return;
        if (size <= 0) {
            disconnect(mount);
            free(mount->fault);
            mount->fault = xstrdup("its FUSE mount was lost");
            return;
        }
        fuse_session_process_buf(mount->views->fuse, &mount->request);
    }
}

static int connect_to(struct fuse_mount *mount, int *fd, struct error *err)
{
    static char name[] = "rrun-agent";
    struct fuse_args args = FUSE_ARGS_INIT(1, ((char *[]){ name, NULL }));
    auto_free char *path = xformat("/dev/fd/%d", *fd);
    fuse_set_log_func(ignore_log);
    mount->views->fuse = fuse_session_new(&args, &operations, sizeof operations, mount->views);
    fuse_opt_free_args(&args);
    if (!mount->views->fuse || fd_set_nonblocking(*fd) < 0 ||
        fuse_session_mount(mount->views->fuse, path) < 0) {
        disconnect(mount);
        return error_set(err, 0, "libfuse cannot serve the mount");
    }
    watch_init_read(&mount->readable, fd_take(fd), on_readable, mount);
    watch_start(&mount->readable);
    return 0;
}

/* A spawner that was restarted has made a new mount. */
static void follow_spawner(struct fuse_mount *mount)
{
    struct error why;
    auto_close int fd = sandbox_take_fuse_fd(mount->factory, &why);
    if (fd < 0 && why.code == EALREADY)
        return;
    disconnect(mount);
    free(mount->fault);
    mount->fault = fd >= 0 && connect_to(mount, &fd, &why) == 0 ? NULL : xstrdup(why.text);
}

struct fuse_mount *mount_open(struct sandbox_factory *factory, struct views *views)
{
    struct fuse_mount *mount = xalloc(sizeof *mount);
    *mount = (struct fuse_mount){ factory, views };
    if (!factory)
        mount->fault = xstrdup("it cannot make namespaces");
    else
        follow_spawner(mount);
    mount->is_promised = !mount->fault;
    return mount;
}

void mount_close(struct fuse_mount *mount)
{
    disconnect(mount);
    free(mount->request.mem);
    free(mount->fault);
    free(mount);
}

const char *mount_fault(const struct fuse_mount *mount)
{
    return mount->is_promised ? NULL : mount->fault;
}

int mount_check(struct fuse_mount *mount, struct error *err)
{
    if (mount->factory)
        follow_spawner(mount);
    return mount->views->fuse ? 0
                              : error_set(err, 0, "cannot fetch files on demand: %s", mount->fault);
}
