/* Files are read on a worker, in rounds. A round reads the next chunk of every file that is being
 * sent, so many small files share one trip to the worker, and a large one is read while its last
 * chunk goes out. A delta takes longer to make than a round should, so it has trips of its own. */
#include "controller/files/serve/contents.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/resident.h"
#include "controller/files/serve/matcher.h"
#include "controller/files/serve/versions.h"
#include "proto/packing.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 512 * 1024,
    /* No further file is begun once this many are being sent, or their first chunks add up to this
     * much. */
    SENDING_MAX = 32,
    SENDING_MAX_BYTES = 4 * CHUNK_BYTES,
    /* Files that a running test waits for get this many times the room, so that they do not queue
     * behind a large tree. */
    ON_DEMAND_FACTOR = 4,
    DELTAS_AT_ONCE_MAX = 16,
    DELTA_RETRY_MS = 20,
    BLOCKS_PER_CHUNK_MAX = 8,
    /* A little above 1 Gbit/s. A slower send waits for the link or for one compressing core, and
     * leaves another free for the copy. A faster one would be held up by it. */
    FAST_BYTES_PER_US = 150,
    FAST_START_US = 20000,
    /* A smaller file is gone before it has felt the link. */
    MEASURED_LEAST_BYTES = 2 * FLOW_WINDOW_BYTES
};

/* For all runners together, since each takes memory. */
static unsigned deltas_under_way;

struct content {
    struct contents *contents;
    struct content_order order; /* owns its strings */
    struct sender *sender;      /* NULL until the first chunk is read */
    struct buffer chunk;
    bool is_begun, is_in_round, is_dropped;
    bool is_under_way;                    /* it counts among `deltas_under_way` */
    bool has_run_dry;                     /* since its last trip, the link has had to wait for it */
    uint64_t begun_us, link_bytes_before; /* from when its sender was made */
    TAILQ_ENTRY(content) in_list;
    /* The worker's while `is_in_round`. */
    int fd, error;
    uint64_t read_bytes;
    bool is_all_read;
    struct buffer next_chunk;
    struct buffer offer; /* packed */
    struct matcher *matcher;
    bool is_link_waiting;
};

TAILQ_HEAD(content_list, content);

struct contents {
    const struct workspace *workspace;
    struct runner_link *link;
    struct packer packer;
    struct content_list urgent, waiting, sending; /* a running test waits for the first */
    size_t count, sending_count, sending_bytes;
    ARRAY(struct content *) round; /* empty between rounds */
    size_t delta_trips;
    uint64_t taken_bytes; /* by the link, of all files */
    struct watch next_round;
    bool is_freed;
};

static void content_free(struct content *content)
{
    deltas_under_way -= content->is_under_way;
    matcher_free(content->matcher);
    buffer_clear(&content->offer);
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

static void read_some(struct content *content, size_t most, struct buffer *out)
{
    resident_prepare_for(content->order.size);
    size_t size = SMALLER(content->order.size - content->read_bytes, most);
    void *room = buffer_reserve(out, size);
    if (content->fd < 0)
        content->fd = open_source(&content->order);
    ssize_t got = content->fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(content->fd, room, size));
    content->error = got < 0 ? errno : 0;
    if (got > 0) {
        buffer_commit(out, (size_t)got);
        content->read_bytes += (size_t)got;
    }
    content->is_all_read = got <= 0 || content->read_bytes == content->order.size;
    if (content->is_all_read)
        fd_close(&content->fd);
}

static void read_chunk(struct content *content)
{
    if (content->order.makes_offer && !content->read_bytes) {
        auto_arena struct arena arena = { 0 };
        Rrun__Offer *offer =
            versions_offer(content->contents->workspace, content->order.path, &arena);
        message_pack(&offer->base, &content->offer);
    }
    if (!content->offer.size)
        read_some(content, CHUNK_BYTES, &content->next_chunk);
}

static void make_delta_chunk(void *context)
{
    struct content *content = context;
    const struct content_order *order = &content->order;
    if (!content->matcher)
        content->matcher =
            matcher_new(versions_open(content->contents->workspace, order->path, &order->base));
    auto_buffer struct buffer block = { 0 };
    for (int i = 0; i < BLOCKS_PER_CHUNK_MAX && content->next_chunk.size < CHUNK_BYTES &&
                    !content->is_all_read;
         i++) {
        read_some(content, DELTA_BLOCK_BYTES, &block);
        if (block.size)
            matcher_add_block(content->matcher, (uint8_t *)block.data, block.size,
                              content->is_link_waiting, &content->next_chunk);
        buffer_consume(&block, block.size);
    }
    if (content->is_all_read) {
        matcher_free(content->matcher);
        content->matcher = NULL;
    }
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
        content->has_run_dry = true;
        errno = EAGAIN;
        return -1;
    }
    size = SMALLER(size, chunk->size);
    memcpy(data, chunk->data, size);
    buffer_consume(chunk, size);
    content->contents->taken_bytes += size;
    return (ssize_t)size;
}

static bool is_link_fast(const struct content *content)
{
    uint64_t bytes = content->contents->taken_bytes - content->link_bytes_before;
    return clock_us() - content->begun_us <= FAST_START_US + bytes / FAST_BYTES_PER_US;
}

/* Only once a delta's base is open may room be made for the new version. */
static void keep_if_worthwhile(struct content *content)
{
    struct content_order *order = &content->order;
    if (!order->is_kept ||
        (!order->is_delta && order->size >= MEASURED_LEAST_BYTES && is_link_fast(content)))
        return;
    order->is_kept = false;
    versions_keep(content->contents->workspace, order->path, order->source);
}

static void on_sent(void *context, int error)
{
    if (!error)
        keep_if_worthwhile(context);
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
    content->is_in_round = false;
    if (content->is_dropped) {
        content_free(content);
        return;
    }
    if (content->offer.size) {
        link_send_frame(contents->link->flows.link,
                        &(struct frame){ RRUN__FRAME__OFFER, 0, content->order.id,
                                         content->offer.data, content->offer.size });
        content_drop(content);
        return;
    }
    if (!content->sender) {
        content->begun_us = clock_us();
        content->link_bytes_before = contents->taken_bytes;
    }
    keep_if_worthwhile(content);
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

static void after_trip(struct contents *contents)
{
    if (contents->is_freed)
        contents_free(contents);
    else
        watch_soon(&contents->next_round);
}

static void on_round_done(void *context)
{
    struct contents *contents = context;
    array_each(content, &contents->round)
        on_chunk_read(*content);
    contents->round.count = 0;
    after_trip(contents);
}

static void on_delta_chunk_made(void *context)
{
    struct content *content = context;
    struct contents *contents = content->contents;
    contents->delta_trips--;
    on_chunk_read(content);
    after_trip(contents);
}

static void start_delta_trip(struct content *content)
{
    struct contents *contents = content->contents;
    if (!content->is_under_way && deltas_under_way == DELTAS_AT_ONCE_MAX) {
        watch_after(&contents->next_round, DELTA_RETRY_MS);
        return;
    }
    deltas_under_way += !content->is_under_way;
    content->is_under_way = content->is_in_round = true;
    content->is_link_waiting = content->has_run_dry;
    content->has_run_dry = false;
    contents->delta_trips++;
    work_submit(contents->workspace->hashers, make_delta_chunk, on_delta_chunk_made, content);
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
        if (content->is_in_round || content->is_all_read || content->next_chunk.size)
            continue;
        if (content->order.is_delta) {
            start_delta_trip(content);
        } else {
            content->is_in_round = true;
            array_push(&contents->round, content);
        }
    }
    if (contents->round.count)
        work_submit(contents->workspace->readers, run_round, on_round_done, contents);
}

struct contents *contents_new(const struct workspace *workspace, struct runner_link *link)
{
    struct contents *contents = xalloc(sizeof *contents);
    *contents = (struct contents){ .workspace = workspace, .link = link };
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
    if (contents->round.count || contents->delta_trips)
        return;
    free(contents->round.items);
    free(contents);
}
