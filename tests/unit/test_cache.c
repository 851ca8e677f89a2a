/* The agent's store, layers, transfers and trees, on a real folder and with real links to stand-ins
 * for controllers. */
#include "agent/trees/trees.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    PENDING = 100,
    LIMIT_BYTES = 1 << 30
};

/* One call of rrun: the agent's end of its link, and what its controller has been asked for. */
struct test_call {
    struct link *controller;
    struct flows flows;
    struct caller caller;
    struct supplier *supplier;
    struct trees *trees;
    ARRAY(uint32_t) need_ids;
};

struct test_want {
    struct want want;
    int result;
};

static char *folder;
static int work_fd;
static struct cache cache;
static struct workers *users[2];
static size_t held_bytes;
static struct test_call calls[3]; /* the first two are one user's */
static struct error err;

static void quit(void *context)
{
    (void)context;
    loop_quit();
}

static void run_briefly(void)
{
    struct watch timer;
    watch_init_timer(&timer, quit, NULL);
    watch_after(&timer, 1);
    loop_run();
    watch_clear(&timer);
}

#define RUN_UNTIL(condition)                                                                       \
    while (!(condition))                                                                           \
    run_briefly()

static int on_frame(void *context, const struct frame *frame, struct error *error)
{
    (void)error;
    struct test_call *call = context;
    if (frame->type == RRUN__FRAME__NEED)
        array_push(&call->need_ids, frame->id);
    return 0;
}

static void ignore_room(void *context)
{
    (void)context;
}

static void on_closed(void *context, const struct error *error)
{
    (void)context;
    fail_msg("%s", error->text);
}

static void ignore_tree(void *context, struct tree *tree)
{
    (void)context, (void)tree;
}

static void open_call(struct test_call *call, struct workers *workers)
{
    static const struct link_handlers handlers = { on_frame, ignore_room, on_closed };
    static const struct strings none;
    static const struct environment environment;
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    *call = (struct test_call){ .caller = { &call->flows, 1, workers, &held_bytes, "user" } };
    call->controller =
        link_new(transport_from_fds(fds[0], fds[0]), LINK_CONTROLLER, &handlers, call);
    flows_init(&call->flows,
               link_new(transport_from_fds(fds[1], fds[1]), LINK_AGENT, &handlers, call));
    call->supplier = supplier_new(cache.transfers, &call->caller);
    call->trees = trees_new(&(struct tree_settings){ &cache, &none, &none, &environment },
                            &call->caller, call->supplier, ignore_tree, NULL);
}

static int set_up(void **state)
{
    (void)state;
    folder = xformat("%s/rrun-cache-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(folder));
    work_fd = folder_open(AT_FDCWD, folder);
    assert_int_equal(mkdirat(work_fd, "trees", 0755), 0);
    struct store_settings settings = { folder, work_fd, LIMIT_BYTES, getuid(), getgid() };
    assert_int_equal(cache_open(&cache, &settings, &err), 0);
    for (size_t i = 0; i < COUNT_OF(users); i++)
        users[i] = workers_new(4);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        open_call(&calls[i], users[i / 2]);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        trees_free(calls[i].trees);
        supplier_free(calls[i].supplier);
        link_free(calls[i].flows.link);
        link_free(calls[i].controller);
        free(calls[i].need_ids.items);
    }
    for (size_t i = 0; i < COUNT_OF(users); i++)
        workers_free(users[i]);
    cache_close(&cache);
    assert_int_equal(held_bytes, 0);
    auto_strings struct strings left = { 0 };
    assert_int_equal(folder_list(work_fd, "trees", &left), 0);
    assert_int_equal(left.count, 0);
    assert_int_equal(folder_list(work_fd, ".", &left), 0);
    array_each(name, &left)
        assert_null(string_after(*name, "incoming"));
    fd_close(&work_fd);
    assert_int_equal(folder_remove(AT_FDCWD, folder), 0);
    free(folder);
    return 0;
}

static struct object object_of(const char *text)
{
    return (struct object){ digest_of(text, strlen(text)), strlen(text), 1000000000, 0644 };
}

static int add_object(const struct object *object, const char *text)
{
    struct incoming incoming = INCOMING_INIT;
    assert_int_equal(store_write(cache.store, &incoming, text, strlen(text), &err), 0);
    return store_commit(cache.store, &incoming, object, &err);
}

static bool is_stored(const struct object *object)
{
    auto_free char *path = xformat("objects/%s", object_name(object).text);
    return object_is_intact(object, work_fd, path);
}

static void test_only_the_right_bytes_are_stored(void **state)
{
    (void)state;
    struct object object = object_of("right");
    assert_int_equal(add_object(&object, "wrong"), STORE_MISMATCH);
    assert_int_equal(store_link(cache.store, &object, work_fd, "link", &err), STORE_MISSING);
    assert_int_equal(add_object(&object, "right"), 0);
    assert_int_equal(store_link(cache.store, &object, work_fd, "link", &err), 0);
    auto_free char *text = file_read_line(work_fd, "link");
    assert_string_equal(text, "right");
}

static void test_another_mtime_needs_a_copy_that_the_loop_does_not_make(void **state)
{
    (void)state;
    struct object old = object_of("text"), touched = old;
    touched.mtime_ns *= 2;
    assert_int_equal(add_object(&old, "text"), 0);
    assert_int_equal(store_try_link(cache.store, &touched, work_fd, "a", &err), STORE_NEEDS_COPY);
    assert_false(is_stored(&touched));
    assert_int_equal(store_link(cache.store, &touched, work_fd, "a", &err), 0);
    assert_true(is_stored(&old) && is_stored(&touched));
}

static void test_eviction_leaves_what_is_linked_or_spared(void **state)
{
    (void)state;
    const char *texts[] = { "linked", "spared", "unused" };
    struct object objects[COUNT_OF(texts)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        objects[i] = object_of(texts[i]);
        assert_int_equal(add_object(&objects[i], texts[i]), 0);
    }
    assert_int_equal(store_link(cache.store, &objects[0], work_fd, "link", &err), 0);
    store_spare(cache.store, &objects[1].digest, true);
    assert_false(store_is_over_limit(cache.store));
    store_set_limit(cache.store, 1);
    assert_true(store_is_over_limit(cache.store));
    store_trim(cache.store, 80);
    assert_true(is_stored(&objects[0]) && is_stored(&objects[1]) && !is_stored(&objects[2]));
    store_spare(cache.store, &objects[1].digest, false);
    store_trim(cache.store, 80);
    assert_false(is_stored(&objects[1]));
}

static void on_wanted(struct want *want, int result, const struct error *error)
{
    (void)error;
    ((struct test_want *)want)->result = result;
    want_end(want);
}

static void begin(struct test_want *want, struct test_call *call, struct object object)
{
    *want = (struct test_want){ { RRUN__NEED__INIT, object, on_wanted }, PENDING };
    want_begin(&want->want, call->supplier);
}

static int send_bytes(struct test_call *call, size_t need, const void *data, size_t size)
{
    RUN_UNTIL(call->need_ids.count > need);
    struct frame frame = { RRUN__FRAME__CONTENT, 1, call->need_ids.items[need], data, size };
    return flows_on_frame(&call->flows, &frame, &err);
}

static void send_file(struct test_call *call, size_t need, const char *text)
{
    assert_int_equal(send_bytes(call, need, text, strlen(text)), 0);
    assert_int_equal(send_bytes(call, need, NULL, 0), 0);
}

static void test_a_users_calls_share_an_upload_and_users_do_not(void **state)
{
    (void)state;
    struct test_want wants[COUNT_OF(calls)];
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        begin(&wants[i], &calls[i], object_of("text"));
    send_file(&calls[2], 0, "text");
    RUN_UNTIL(wants[2].result != PENDING);
    assert_int_equal(wants[2].result, 0);
    send_file(&calls[0], 0, "text");
    RUN_UNTIL(wants[0].result != PENDING);
    assert_int_equal(wants[0].result, 0);
    assert_int_equal(wants[1].result, 0);
    assert_int_equal(calls[1].need_ids.count, 0);
}

static void test_the_next_call_is_asked_when_one_fails_or_leaves(void **state)
{
    (void)state;
    struct test_want wrong, leaving, last;
    begin(&wrong, &calls[0], object_of("text"));
    begin(&leaving, &calls[1], object_of("text"));
    begin(&last, &calls[0], object_of("text"));
    send_file(&calls[0], 0, "next");
    assert_int_equal(send_bytes(&calls[1], 0, "te", 2), 0);
    assert_int_equal(wrong.result, STORE_MISMATCH);
    want_end(&leaving.want);
    send_file(&calls[0], 1, "text");
    RUN_UNTIL(last.result != PENDING);
    assert_int_equal(last.result, 0);
    assert_int_equal(leaving.result, PENDING);
}

/* The loop does not run meanwhile, so it never hears that a piece is written. */
static void test_a_sender_cannot_outrun_the_disk(void **state)
{
    (void)state;
    static const char piece[FRAME_DATA_MAX_BYTES];
    struct test_want want;
    begin(&want, &calls[0], (struct object){ .size = LIMIT_BYTES });
    size_t taken_bytes = 0;
    while (taken_bytes < LIMIT_BYTES && send_bytes(&calls[0], 0, piece, sizeof piece) == 0)
        taken_bytes += sizeof piece;
    assert_in_range(taken_bytes, FLOW_WINDOW_BYTES, 2 * FLOW_WINDOW_BYTES);
    assert_non_null(strstr(err.text, "past its credit"));
    want_end(&want.want);
}

/* Sends a tree of files named /0, /1 and so on, each of which holds its name. */
static struct tree *send_tree(struct test_call *call, uint32_t id, size_t count)
{
    auto_arena struct arena arena = { 0 };
    Rrun__Tree part = RRUN__TREE__INIT;
    part.entries = arena_new(&arena, Rrun__Entry *, count);
    for (; part.n_entries < count; part.n_entries++) {
        Rrun__Entry entry = RRUN__ENTRY__INIT;
        entry.path = bytes_of(arena_format(&arena, "/%zu", part.n_entries));
        struct object object = object_of(text_of(entry.path));
        entry.digest.len = sizeof object.digest;
        entry.digest.data = arena_copy(&arena, &object.digest, sizeof object.digest);
        entry.size = object.size;
        entry.mode = object.mode;
        entry.mtime_ns = object.mtime_ns;
        part.entries[part.n_entries] = entry_copy(&entry, &arena);
    }
    auto_buffer struct buffer packed = { 0 };
    message_pack(&part.base, &packed);
    struct frame frame = { RRUN__FRAME__TREE, 1, id, packed.data, packed.size };
    assert_int_equal(trees_on_part(call->trees, &frame, &err), 0);
    return trees_find(call->trees, id);
}

static void serve_tree(struct test_call *call, const struct tree *tree, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        auto_free char *text = xformat("/%zu", i);
        send_file(call, i, text);
    }
    RUN_UNTIL(tree->state >= TREE_READY);
    assert_int_equal(tree->state, TREE_READY);
}

static void test_a_large_tree_arrives_whole_while_the_store_evicts(void **state)
{
    (void)state;
    const size_t count = 3000;
    struct tree *tree = send_tree(&calls[0], 1, count);
    RUN_UNTIL(calls[0].need_ids.count);
    for (size_t i = 0; i < count; i++) {
        auto_free char *text = xformat("/%zu", i);
        send_file(&calls[0], i, text);
        if (i % 500 == 0)
            store_trim(cache.store, 0);
    }
    RUN_UNTIL(tree->state >= TREE_READY);
    assert_int_equal(tree->state, TREE_READY);
    assert_int_equal(calls[0].need_ids.count, count);
    assert_true(tree_is_intact(tree));
    assert_non_null(tree_lookup(tree, "/2999"));
    tree_release(tree);
}

static void test_equal_trees_share_a_layer_until_it_is_damaged(void **state)
{
    (void)state;
    struct tree *first = send_tree(&calls[0], 1, 3);
    serve_tree(&calls[0], first, 3);
    struct tree *second = send_tree(&calls[2], 1, 3);
    serve_tree(&calls[2], second, 0);
    assert_ptr_equal(first->layer, second->layer);

    auto_free char *path = xformat("trees/%s/1", layer_name(first->layer));
    assert_int_equal(unlinkat(work_fd, path, 0), 0);
    struct tree *third = send_tree(&calls[2], 2, 3);
    serve_tree(&calls[2], third, 0);
    assert_true(tree_is_intact(third) && !tree_is_intact(first) && !tree_is_intact(second));
    tree_release(first);
    tree_release(second);
    tree_release(third);
}

static void test_a_tree_may_be_forgotten_at_any_step(void **state)
{
    (void)state;
    struct tree *choosing = send_tree(&calls[0], 1, 300), *fetching = send_tree(&calls[0], 2, 2);
    assert_int_equal(trees_on_forget(calls[0].trees, &(struct frame){ .id = 1 }, &err), 0);
    send_file(&calls[0], 0, "/0");
    assert_int_equal(trees_on_forget(calls[0].trees, &(struct frame){ .id = 2 }, &err), 0);
    RUN_UNTIL(workers_are_idle(users[0]));
    for (int i = 0; i < 2; i++) {
        struct tree *tree = i ? fetching : choosing;
        assert_int_equal(tree->state, TREE_FAILED);
        assert_int_equal(tree->failure, RRUN__EXIT__OUTCOME__INPUT_CHANGED);
        assert_null(tree->layer);
        tree_release(tree);
    }
}

#define CACHE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(test_only_the_right_bytes_are_stored),
        CACHE_TEST(test_another_mtime_needs_a_copy_that_the_loop_does_not_make),
        CACHE_TEST(test_eviction_leaves_what_is_linked_or_spared),
        CACHE_TEST(test_a_users_calls_share_an_upload_and_users_do_not),
        CACHE_TEST(test_the_next_call_is_asked_when_one_fails_or_leaves),
        CACHE_TEST(test_a_sender_cannot_outrun_the_disk),
        CACHE_TEST(test_a_large_tree_arrives_whole_while_the_store_evicts),
        CACHE_TEST(test_equal_trees_share_a_layer_until_it_is_damaged),
        CACHE_TEST(test_a_tree_may_be_forgotten_at_any_step),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    loop_free();
    return failures;
}
