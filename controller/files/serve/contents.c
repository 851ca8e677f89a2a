/* Files are read on a worker, in rounds. A round reads the next chunk of every file that is being
 * sent, so many small files share one trip to the worker, and a large one is read while its last
 * chunk goes out. */
#include "controller/files/serve/contents.h"

#include "base/fd.h"
#include "proto/packing.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 512 * 1024,
    /* Another file is begun while fewer are being sent, and while their first chunks are smaller.
     */
    SENDING_MAX = 32,
    SENDING_MAX_BYTES = 4 * CHUNK_BYTES,
    /* Files that a running test waits for get this many times the room, so that they do not queue
     * behind a large tree. */
    ON_DEMAND_FACTOR = 4
};

struct content {
    struct contents *contents;
    struct content_order order; /* owns its strings */
    struct sender *sender;      /* NULL until the first chunk is read */
    struct buffer chunk;
    bool is_begun, is_in_round, is_dropped;
    TAILQ_ENTRY(content) in_list;
    /* The worker's while `is_in_round`. */
    int fd, error;
    uint64_t read_bytes;
    bool is_all_read;
    struct buffer next_chunk;
};

TAILQ_HEAD(content_list, content);

struct contents {
    struct workers *readers;
    struct runner_link *link;
    struct packer packer;
    struct content_list urgent, waiting, sending; /* a running test waits for the first */
    size_t count, sending_count, sending_bytes;
    ARRAY(struct content *) round; /* empty between rounds */
    struct watch next_round;
    bool is_freed;
};

static void content_free(struct content *content)
{
    fd_close(&content->fd);
    buffer_clear(&content->chunk);
    buffer_clear(&content->next_chunk);
    free((char *)content->order.path);
    free((char *)content->order.source);
    free(content);
}

static struct content_list *list_of(const struct content *content)
{
    struct contents *contents = content->contents;
    return content->is_begun          ? &contents->sending
           : content->order.on_demand ? &contents->urgent
                                      : &contents->waiting;
}

static void content_drop(struct content *content)
{
    struct contents *contents = content->contents;
    TAILQ_REMOVE(list_of(content), content, in_list);
    contents->count--;
    if (content->is_begun) {
        contents->sending_count--;
        contents->sending_bytes -= SMALLER(content->order.size, CHUNK_BYTES);
        watch_soon(&contents->next_round);
    }
    sender_free(content->sender);
    content->is_dropped = true;
    if (!content->is_in_round)
        content_free(content);
}

static int open_source(const struct content_order *order)
{
    errno = ENOENT;
    if (!order->source)
        return -1;
    return order->is_given ? open(order->source, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                           : fence_open_file(order->source, &(struct stat){ 0 });
}

static void read_chunk(struct content *content)
{
    size_t size = SMALLER(content->order.size - content->read_bytes, CHUNK_BYTES);
    void *room = buffer_reserve(&content->next_chunk, size);
    if (content->fd < 0)
        content->fd = open_source(&content->order);
    ssize_t got = content->fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(content->fd, room, size));
    content->error = got < 0 ? errno : 0;
    if (got > 0) {
        buffer_commit(&content->next_chunk, (size_t)got);
        content->read_bytes += (size_t)got;
    }
    content->is_all_read = got <= 0 || content->read_bytes == content->order.size;
    if (content->is_all_read)
        fd_close(&content->fd);
}

static void run_round(void *context)
{
    loop_expect_off("reading files to send");
    array_each(content, &((struct contents *)context)->round)
        read_chunk(*content);
}

static ssize_t take_bytes(void *context, void *data, size_t size)
{
    struct content *content = context;
    struct buffer *chunk = &content->chunk;
    if (!chunk->size && !content->is_in_round) {
        if (content->is_all_read && !content->next_chunk.size)
            return 0;
        struct buffer empty = *chunk;
        *chunk = content->next_chunk;
        content->next_chunk = empty;
        watch_soon(&content->contents->next_round);
    }
    if (!chunk->size) {
        errno = EAGAIN;
        return -1;
    }
    size = SMALLER(size, chunk->size);
    memcpy(data, chunk->data, size);
    buffer_consume(chunk, size);
    return (ssize_t)size;
}

static void on_sent(void *context, int error)
{
    (void)error;
    content_drop(context);
}

/* A file that has gone is only a change, which the runner notices by the digest. */
static void note_fault(const struct content_order *order, int code)
{
    if (*order->fault)
        return;
    if (order->is_given)
        *order->fault = xformat("the bytes of %s are neither here nor on the runner", order->path);
    else if (code != ENOENT && code != ENOTDIR && code != ELOOP)
        *order->fault = xformat("cannot read %s: %s", order->path, strerror(code));
}

static void on_chunk_read(struct content *content)
{
    struct contents *contents = content->contents;
    if (content->error)
        note_fault(&content->order, content->error);
    struct flow_end source = { .fd = -1,
                               .read = take_bytes,
                               .done = on_sent,
                               .context = content,
                               .packer = content->order.packs ? &contents->packer : NULL };
    if (content->sender)
        sender_wake(content->sender);
    else
        content->sender =
            sender_new(&contents->link->flows,
                       runner_link_key(content->order.id, RRUN__FRAME__CONTENT), &source);
}

static void on_round_done(void *context)
{
    struct contents *contents = context;
    array_each(content, &contents->round) {
        (*content)->is_in_round = false;
        if ((*content)->is_dropped)
            content_free(*content);
        else
            on_chunk_read(*content);
    }
    contents->round.count = 0;
    if (contents->is_freed)
        contents_free(contents);
    else
        watch_soon(&contents->next_round);
}

static bool has_room_for(const struct contents *contents, const struct content *content)
{
    size_t factor = content->order.on_demand ? ON_DEMAND_FACTOR : 1;
    return contents->sending_count < factor * SENDING_MAX &&
           contents->sending_bytes < factor * SENDING_MAX_BYTES;
}

static void begin_from(struct contents *contents, struct content_list *list)
{
    struct content *content;
    while ((content = TAILQ_FIRST(list)) && has_room_for(contents, content)) {
        TAILQ_REMOVE(list, content, in_list);
        TAILQ_INSERT_TAIL(&contents->sending, content, in_list);
        content->is_begun = true;
        contents->sending_count++;
        contents->sending_bytes += SMALLER(content->order.size, CHUNK_BYTES);
    }
}

static void start_round(void *context)
{
    struct contents *contents = context;
    struct content *content;
    if (contents->round.count)
        return;
    begin_from(contents, &contents->urgent);
    begin_from(contents, &contents->waiting);
    TAILQ_FOREACH(content, &contents->sending, in_list) {
        content->is_in_round = !content->is_all_read && !content->next_chunk.size;
        if (content->is_in_round)
            array_push(&contents->round, content);
    }
    if (contents->round.count)
        work_submit(contents->readers, run_round, on_round_done, contents);
}

struct contents *contents_new(const struct workspace *workspace, struct runner_link *link)
{
    struct contents *contents = xalloc(sizeof *contents);
    *contents = (struct contents){ .readers = workspace->readers, .link = link };
    TAILQ_INIT(&contents->urgent);
    TAILQ_INIT(&contents->waiting);
    TAILQ_INIT(&contents->sending);
    watch_init_timer(&contents->next_round, start_round, contents);
    return contents;
}

void contents_send(struct contents *contents, const struct content_order *order)
{
    struct content *content = xalloc(sizeof *content);
    *content = (struct content){ .contents = contents, .order = *order, .fd = -1 };
    content->order.path = xstrdup(order->path);
    content->order.source = order->source ? xstrdup(order->source) : NULL;
    TAILQ_INSERT_TAIL(list_of(content), content, in_list);
    contents->count++;
    watch_soon(&contents->next_round);
}

size_t contents_count(const struct contents *contents)
{
    return contents->count;
}

void contents_drop(struct contents *contents, uint32_t tree_id)
{
    struct content_list *lists[] = { &contents->urgent, &contents->waiting, &contents->sending };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each_safe(content, lists[i], in_list)
            if (content->order.tree_id == tree_id)
                content_drop(content);
}

void contents_free(struct contents *contents)
{
    if (!contents->is_freed) {
        watch_clear(&contents->next_round);
        packer_clear(&contents->packer);
        contents->is_freed = true;
    }
    if (contents->round.count)
        return;
    free(contents->round.items);
    free(contents);
}
