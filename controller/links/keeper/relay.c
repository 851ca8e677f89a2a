/* The keeper's side: frames pass between its callers and the one agent, with only the session
 * number changed. Streams carry their own credit from end to end, which bounds what waits here. */
#include "controller/links/keeper/keeper.h"

#include "base/clock.h"
#include "base/fd.h"
#include "controller/links/keeper/reuse.h"
#include "controller/links/keeper/sockets.h"
#include "controller/links/runner_link.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

enum {
    ACCEPT_RETRY_MS = 100
};

struct caller {
    uint32_t session;
    struct keeper *keeper;
    struct link *link;
    uint64_t keep_ms;
    bool has_session;
    UT_hash_handle hh;
};

struct keeper {
    struct runner_link *agent; /* NULL once it is lost */
    Rrun__Hello hello;         /* as a new connection would get it now */
    struct arena hello_arena, availability_arena;
    struct reuse_files files;
    struct caller *callers;
    uint32_t last_session;
    bool has_paused_callers;
    int folder_fd, listen_fd; /* the latter is -1 once it has retired */
    ino_t socket_inode;
    uint64_t idle_until_ms;
    struct watch listening, accept_again, idle, signals[3];
};

static void await_idleness(struct keeper *keeper)
{
    uint64_t now_ms = clock_ms();
    bool stays = keeper->listen_fd >= 0 && keeper->idle_until_ms > now_ms;
    if (keeper->callers)
        watch_stop(&keeper->idle);
    else
        watch_after(&keeper->idle, stays ? keeper->idle_until_ms - now_ms : 0);
}

static ino_t find_socket(const struct keeper *keeper, const char *name)
{
    struct stat info;
    return fstatat(keeper->folder_fd, name, &info, 0) == 0 ? info.st_ino : 0;
}

/* Takes no more callers. One that is not yet accepted is cut off, and starts another keeper. */
static void retire(void *context)
{
    struct keeper *keeper = context;
    if (keeper->listen_fd < 0)
        return;
    auto_free char *name = sockets_name(keeper->listen_fd);
    if (sockets_lock(keeper->folder_fd) == 0 && find_socket(keeper, name) == keeper->socket_inode)
        (void)unlinkat(keeper->folder_fd, name, 0);
    sockets_unlock(keeper->folder_fd);
    watch_clear(&keeper->listening);
    watch_clear(&keeper->accept_again);
    fd_close(&keeper->listen_fd);
    await_idleness(keeper);
}

static void quit(void *context)
{
    retire(context);
    loop_quit();
}

static void drop_caller(struct caller *caller)
{
    struct keeper *keeper = caller->keeper;
    if (keeper->agent && caller->has_session)
        link_send(keeper->agent->flows.link, caller->session, 0, &(Rrun__Close)RRUN__CLOSE__INIT);
    keeper->idle_until_ms = LARGER(keeper->idle_until_ms, clock_ms() + caller->keep_ms);
    HASH_DEL(keeper->callers, caller);
    link_free(caller->link);
    free(caller);
    await_idleness(keeper);
}

static int on_caller_frame(void *context, const struct frame *frame, struct error *err)
{
    struct caller *caller = context;
    struct runner_link *agent = caller->keeper->agent;
    if (frame->type == KEEPER_FRAME)
        caller->keep_ms = frame->id;
    if (frame->type == KEEPER_FRAME || frame->type == RRUN__FRAME__GREETING || !agent)
        return 0;
    if (!agent->hello)
        return error_set(err, 0, "a caller must wait for the Hello");
    struct frame passed = *frame;
    passed.session = caller->session;
    caller->has_session = true;
    link_send_frame(agent->flows.link, &passed);
    /* One caller's upload must not pile up ahead of another's signal. */
    if (frame->type >= FRAME_FIRST_STREAM && !link_has_room(agent->flows.link)) {
        caller->keeper->has_paused_callers = true;
        link_pause(caller->link, true);
    }
    return 0;
}

static void on_caller_closed(void *context, const struct error *err)
{
    (void)err;
    drop_caller(context);
}

static void on_room(void *context)
{
    struct keeper *keeper = context;
    for (struct caller *caller = keeper->has_paused_callers ? keeper->callers : NULL; caller;
         caller = caller->hh.next)
        link_pause(caller->link, false);
    keeper->has_paused_callers = false;
}

static void welcome(struct caller *caller, const char *note)
{
    link_send_frame(caller->link,
                    &(struct frame){ .type = KEEPER_FRAME, .payload = note, .size = strlen(note) });
    link_send(caller->link, 0, 0, &caller->keeper->hello);
}

static void add_caller(struct keeper *keeper, int fd)
{
    static const struct link_handlers handlers = { on_caller_frame, NULL, on_caller_closed };
    struct caller *caller = xalloc(sizeof *caller);
    *caller = (struct caller){ .session = ++keeper->last_session, .keeper = keeper };
    caller->link = link_new(transport_from_fds(fd, fd), LINK_AGENT, &handlers, caller);
    /* An agent would give up a caller that has stopped, and free its share. */
    link_set_silence(caller->link, keeper->agent->address->settings.link_timeout_ms);
    HASH_ADD(hh, keeper->callers, session, sizeof caller->session, caller);
    await_idleness(keeper);
    if (keeper->agent->hello)
        welcome(caller, "using a kept connection");
    if (keeper->last_session == UINT32_MAX)
        retire(keeper);
}

static void on_caller(void *context)
{
    struct keeper *keeper = context;
    auto_close int fd = accept4(keeper->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && errno != EAGAIN) {
        watch_stop(&keeper->listening);
        watch_after(&keeper->accept_again, ACCEPT_RETRY_MS);
    }
    if (fd < 0 || sockets_peer(fd) < 0)
        return;
    if (reuse_files_unchanged(&keeper->files))
        add_caller(keeper, fd_take(&fd));
    else
        retire(keeper);
}

static void on_accept_again(void *context)
{
    watch_start(&((struct keeper *)context)->listening);
}

static void on_ready(void *context)
{
    struct keeper *keeper = context;
    keeper->hello = *keeper->agent->hello;
    reuse_files_note_login(&keeper->files);
    if (chdir("/") < 0) /* so as not to keep the first caller's file system busy */
        retire(keeper);
    for (struct caller *caller = keeper->callers; caller; caller = caller->hh.next)
        welcome(caller, keeper->agent->notes);
}

static int on_news(struct keeper *keeper, const struct frame *frame, struct error *err)
{
    bool is_hello = frame->type == RRUN__FRAME__HELLO;
    if (!is_hello && frame->type != RRUN__FRAME__AVAILABILITY)
        return 0;
    struct arena *arena = is_hello ? &keeper->hello_arena : &keeper->availability_arena;
    arena_clear(arena);
    void *message = frame_unpack(frame, arena, err);
    if (!message)
        return -1;
    if (is_hello)
        keeper->hello = *(Rrun__Hello *)message;
    else
        keeper->hello.availability = message;
    for (struct caller *caller = keeper->callers; caller && !is_hello; caller = caller->hh.next)
        link_send_frame(caller->link, frame);
    return 0;
}

static int on_agent_frame(void *context, const struct frame *frame, struct error *err)
{
    struct keeper *keeper = context;
    if (frame->session == 0)
        return on_news(keeper, frame, err);
    struct caller *caller;
    HASH_FIND(hh, keeper->callers, &frame->session, sizeof frame->session, caller);
    struct frame passed = *frame;
    passed.session = 0;
    if (caller)
        link_send_frame(caller->link, &passed);
    return 0;
}

/* The callers hang up once they have read all that came before this. */
static void on_lost(void *context, const struct error *err)
{
    struct keeper *keeper = context;
    Rrun__Goodbye goodbye = RRUN__GOODBYE__INIT;
    goodbye.reason = bytes_of(err->text);
    retire(keeper);
    on_room(keeper);
    for (struct caller *caller = keeper->callers; caller; caller = caller->hh.next)
        link_send(caller->link, 0, 0, &goodbye);
    runner_link_close(keeper->agent);
    keeper->agent = NULL;
}

static void close_keeper(struct keeper *keeper)
{
    while (keeper->callers)
        drop_caller(keeper->callers);
    runner_link_close(keeper->agent);
    watch_clear(&keeper->idle);
    for (size_t i = 0; i < COUNT_OF(keeper->signals); i++)
        watch_clear(&keeper->signals[i]);
    arena_clear(&keeper->hello_arena);
    arena_clear(&keeper->availability_arena);
    reuse_files_clear(&keeper->files);
    fd_close(&keeper->folder_fd);
}

int keeper_serve(const struct address *address, int listen_fd, struct error *err)
{
    static const struct runner_link_handlers handlers = { on_ready, on_agent_frame, on_lost,
                                                          on_room };
    int listens = 0;
    (void)getsockopt(listen_fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(int) });
    if (!listens)
        return error_set(err, 0, "rrun starts its keepers by itself");
    /* The keeper is nobody's child: a test runner that kills a caller kills all that stems from it.
     * Callers learn its id from the socket, which knows the last process to call listen(). */
    if (daemon(true, true) < 0 || listen(listen_fd, SOMAXCONN) < 0)
        return error_set(err, errno, "cannot start a keeper");
    struct keeper keeper = { .folder_fd = sockets_open_folder(address->settings.home, err),
                             .listen_fd = listen_fd };
    if (keeper.folder_fd < 0)
        return -1;
    auto_free char *name = sockets_name(listen_fd);
    keeper.socket_inode = find_socket(&keeper, name);
    reuse_files_open(&keeper.files, address);
    struct address direct = *address;
    direct.settings.keep_ms = 0;
    keeper.agent = runner_link_open(&direct, &handlers, &keeper);

    watch_init_read(&keeper.listening, listen_fd, on_caller, &keeper);
    watch_init_timer(&keeper.accept_again, on_accept_again, &keeper);
    watch_init_timer(&keeper.idle, quit, &keeper);
    watch_signal(&keeper.signals[0], SIGHUP, retire, &keeper);
    watch_signal(&keeper.signals[1], SIGTERM, quit, &keeper);
    watch_signal(&keeper.signals[2], SIGINT, quit, &keeper);
    watch_start(&keeper.listening);
    on_caller(&keeper); /* the first is there already, and must hear of a failure to connect */
    await_idleness(&keeper);
    loop_run();
    close_keeper(&keeper);
    return 0;
}
