/* A job's WRITTEN stream, from a real folder through workers and a link, with no agent around it.
 */
#include "agent/jobs/written.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    JOB_ID = 7,
    LARGE_BYTES = 5 * 1024 * 1024 + 1 /* several chunks, and more than a stream's window */
};

static struct bench {
    char folder[32];
    struct arena arena;
    struct tree tree;
    Rrun__Start start;
    Rrun__FileUse use;
    ProtobufCBinaryData returned;
    struct job_files files;
    struct strings notes;
    struct written *written;

    struct flows agent, controller;
    struct caller caller;
    struct buffer received;
    bool cancels, is_sent, is_received;
    char *fault;
} bench;

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    return flows_on_frame(context, frame, err);
}

static void on_room(void *context)
{
    flows_on_room(context);
}

static void on_closed(void *context, const struct error *err)
{
    (void)context;
    fail_msg("the link closed: %s", err->text);
}

static void open_side(struct flows *flows, int fd, enum link_side side)
{
    static const struct link_handlers handlers = { on_frame, on_room, on_closed };
    flows_init(flows, link_new(transport_from_fds(fd, fd), side, &handlers, flows));
}

static int set_up(void **state)
{
    (void)state;
    bench = (struct bench){ "/tmp/rrun-written-XXXXXX", .start = RRUN__START__INIT,
                            .use = RRUN__FILE_USE__INIT, .returned = bytes_of("/work") };
    assert_non_null(mkdtemp(bench.folder));
    bench.use.returned = &bench.returned;
    bench.use.n_returned = 1;
    bench.start.files = &bench.use;
    bench.files = (struct job_files){ &bench.start, &bench.tree, NULL,
                                      folder_open(AT_FDCWD, bench.folder), geteuid() };
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
    open_side(&bench.agent, fds[0], LINK_AGENT);
    open_side(&bench.controller, fds[1], LINK_CONTROLLER);
    bench.caller = (struct caller){ .flows = &bench.agent, .workers = workers_new(1) };
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    workers_free(bench.caller.workers);
    written_free(bench.written);
    link_free(bench.agent.link);
    link_free(bench.controller.link);
    loop_free();
    fd_close(&bench.files.written_fd);
    tree_clear(&bench.tree);
    arena_clear(&bench.arena);
    strings_clear(&bench.notes);
    buffer_clear(&bench.received);
    free(bench.fault);
    return folder_remove(AT_FDCWD, bench.folder);
}

/* The test was sent this. */
static Rrun__Entry *add_sent(const char *path, Rrun__Entry__Kind kind, uint32_t mode)
{
    Rrun__Entry *entry = arena_new(&bench.arena, Rrun__Entry, 1);
    rrun__entry__init(entry);
    entry->path = bytes_of(path);
    entry->kind = kind;
    entry->mode = mode;
    array_push(&bench.tree.selection.entries, (uint32_t)bench.tree.parts.entries.count);
    array_push(&bench.tree.parts.entries, entry);
    return entry;
}

static void add_sent_file(const char *path, const char *text)
{
    Rrun__Entry *entry = add_sent(path, RRUN__ENTRY__KIND__FILE, 0644);
    struct digest digest = digest_of(text, strlen(text));
    entry->size = strlen(text);
    entry->digest =
        (ProtobufCBinaryData){ sizeof digest, arena_copy(&bench.arena, &digest, sizeof digest) };
}

static void make_folder(const char *path)
{
    assert_int_equal(mkdirat(bench.files.written_fd, path, 0700), 0);
    assert_int_equal(fchmodat(bench.files.written_fd, path, 0755, 0), 0);
}

/* With the mode and the mtime of the files that were sent, so that only its bytes can tell. */
static void make_file(const char *path, const void *data, size_t size)
{
    auto_close int fd = openat(bench.files.written_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fd_write_all(fd, data, size), 0);
    assert_int_equal(fchmod(fd, 0644), 0);
    assert_int_equal(futimens(fd, (struct timespec[2]){ 0 }), 0);
}

static const char *make_large_file(void)
{
    char *data = arena_alloc(&bench.arena, LARGE_BYTES);
    for (size_t i = 0; i < LARGE_BYTES; i++)
        data[i] = (char)(i % 251);
    add_sent("/work", RRUN__ENTRY__KIND__FOLDER, 0755);
    make_folder("work");
    make_file("work/large", data, LARGE_BYTES);
    return data;
}

static void find_written(void)
{
    struct error err;
    tree_index(&bench.tree);
    if (written_find(&bench.files, &bench.written, &bench.notes, &err) < 0)
        fail_msg("%s", err.text);
}

static void quit_if_over(void)
{
    if (bench.is_sent && (bench.is_received || bench.cancels))
        loop_quit();
}

static void on_sent(void *context, const struct error *err)
{
    (void)context;
    assert_false(bench.is_sent);
    bench.is_sent = true;
    bench.fault = err ? xstrdup(err->text) : NULL;
    quit_if_over();
}

static ssize_t on_bytes(void *context, const void *data, size_t size)
{
    (void)context;
    if (bench.cancels && !bench.received.size && written_cancel(bench.written))
        on_sent(NULL, NULL);
    buffer_add(&bench.received, data, size);
    return (ssize_t)size;
}

static void on_received(void *context, int error)
{
    (void)context;
    assert_int_equal(error, 0);
    bench.is_received = true;
    quit_if_over();
}

static void send_written(void)
{
    assert_non_null(bench.written);
    struct receiver *receiver =
        receiver_new(&bench.controller, caller_key(&bench.caller, JOB_ID, RRUN__FRAME__WRITTEN),
                     &(struct flow_end){ .fd = -1, .write = on_bytes, .done = on_received });
    written_send(bench.written, &bench.caller, JOB_ID, on_sent, NULL);
    loop_run();
    receiver_free(receiver);
}

static void expect_entry(const char *path, Rrun__Entry__Kind kind, const char *content, size_t size)
{
    uint32_t length;
    assert_true(bench.received.size > sizeof length);
    memcpy(&length, bench.received.data, sizeof length);
    buffer_consume(&bench.received, sizeof length);
    assert_true(bench.received.size >= ntohl(length) + size);
    Rrun__Entry *entry = rrun__entry__unpack(NULL, ntohl(length), (uint8_t *)bench.received.data);
    assert_int_equal(entry->path.len, strlen(path));
    assert_memory_equal(entry->path.data, path, strlen(path));
    assert_int_equal(entry->kind, kind);
    assert_int_equal(entry->size, size);
    rrun__entry__free_unpacked(entry, NULL);
    assert_memory_equal(bench.received.data + ntohl(length), content, size);
    buffer_consume(&bench.received, ntohl(length) + size);
}

static void what_is_unchanged_or_out_of_scope_does_not_go_back(void **state)
{
    (void)state;
    add_sent("/work", RRUN__ENTRY__KIND__FOLDER, 0755);
    add_sent_file("/work/opened", "same");
    make_folder("work");
    make_file("work/opened", "same", 4);
    make_file("elsewhere", "new", 3);
    find_written();
    assert_null(bench.written);
}

static void an_edit_that_keeps_size_and_mtime_goes_back(void **state)
{
    (void)state;
    add_sent("/work", RRUN__ENTRY__KIND__FOLDER, 0755);
    add_sent_file("/work/edited", "old");
    make_folder("work");
    make_file("work/edited", "new", 3);
    find_written();
    send_written();
    expect_entry("/work/edited", RRUN__ENTRY__KIND__FILE, "new", 3);
    assert_int_equal(bench.received.size, 0);
}

static void a_replaced_folder_is_deleted_children_first(void **state)
{
    (void)state;
    add_sent("/work", RRUN__ENTRY__KIND__FOLDER, 0755);
    add_sent("/work/out", RRUN__ENTRY__KIND__FOLDER, 0755);
    add_sent_file("/work/out/log", "old");
    make_folder("work");
    make_file("work/out", "", 0);
    find_written();
    send_written();
    expect_entry("/work/out/log", RRUN__ENTRY__KIND__GONE, "", 0);
    expect_entry("/work/out", RRUN__ENTRY__KIND__GONE, "", 0);
    expect_entry("/work/out", RRUN__ENTRY__KIND__FILE, "", 0);
    assert_int_equal(bench.received.size, 0);
}

static void a_large_file_arrives_whole_and_in_order(void **state)
{
    (void)state;
    const char *data = make_large_file();
    make_file("work/small", "last", 4);
    find_written();
    send_written();
    assert_null(bench.fault);
    expect_entry("/work/large", RRUN__ENTRY__KIND__FILE, data, LARGE_BYTES);
    expect_entry("/work/small", RRUN__ENTRY__KIND__FILE, "last", 4);
    assert_int_equal(bench.received.size, 0);
}

static void a_file_that_cannot_be_read_to_its_end_is_a_fault(void **state)
{
    (void)state;
    make_large_file();
    find_written();
    auto_close int fd = openat(bench.files.written_fd, "work/large", O_WRONLY | O_CLOEXEC);
    assert_int_equal(ftruncate(fd, LARGE_BYTES - 1), 0);
    send_written();
    assert_non_null(bench.fault);
    assert_non_null(strstr(bench.fault, "cannot read /work/large"));
}

static void a_cancelled_stream_is_over_only_when_its_worker_is(void **state)
{
    (void)state;
    make_large_file();
    find_written();
    bench.cancels = true;
    send_written();
    assert_true(workers_are_idle(bench.caller.workers));
    assert_true(bench.received.size < LARGE_BYTES);
}

#define WRITTEN_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WRITTEN_TEST(what_is_unchanged_or_out_of_scope_does_not_go_back),
        WRITTEN_TEST(an_edit_that_keeps_size_and_mtime_goes_back),
        WRITTEN_TEST(a_replaced_folder_is_deleted_children_first),
        WRITTEN_TEST(a_large_file_arrives_whole_and_in_order),
        WRITTEN_TEST(a_file_that_cannot_be_read_to_its_end_is_a_fault),
        WRITTEN_TEST(a_cancelled_stream_is_over_only_when_its_worker_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
