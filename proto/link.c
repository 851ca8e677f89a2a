#include "proto/link.h"

#include "base/loop.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum {
    READ_FIRST_BYTES = 8 * 1024,
    READ_MOST_BYTES = 256 * 1024,
    ROOM_BYTES = 192 * 1024,
    ROUNDS_PER_TURN = 8, /* then other connections get their turn */
    QUEUE_MAX_BYTES = 1024 * 1024 * 1024,
    CHATTER_MAX_BYTES = 1024 * 1024,
    PINGS_PER_SILENCE = 4,
    LINGER_MS = 5,
    FRAME_SIZE_MASK = 0xffffff,
};

struct link {
    struct transport *transport;
    const struct link_handlers *handlers;
    void *context;
    struct buffer in, out;
    size_t read_bytes, last_frame_bytes;
    /* How many bytes of `out` are in no hurry (see link_let_linger). Nothing is written while `out`
     * holds only those. */
    size_t lingering_bytes;
    struct link_budget *budget; /* NULL if it has none, or is closed */
    size_t counted_bytes;       /* its part of that */
    LIST_ENTRY(link) in_budget;
    struct watch readable, writable, flush, linger, read_again, tick;
    uint64_t silence_ms;
    unsigned silent_ticks;
    bool awaits_banner, paused, write_failed, closed, busy, freed;
};

static void destroy(struct link *link)
{
    link->transport->free(link->transport);
    buffer_clear(&link->in);
    buffer_clear(&link->out);
    free(link);
}

static void stop(struct link *link)
{
    link->closed = true;
    if (link->budget) {
        link->budget->bytes -= link->counted_bytes;
        LIST_REMOVE(link, in_budget);
        link->budget = NULL;
    }
    watch_clear(&link->readable);
    watch_clear(&link->writable);
    watch_clear(&link->flush);
    watch_clear(&link->linger);
    watch_clear(&link->read_again);
    watch_clear(&link->tick);
}

static void fail(struct link *link, const struct error *err)
{
    if (link->closed)
        return;
    stop(link);
    link->handlers->on_closed(link->context, err);
}

static void say_goodbye(struct link *link, const struct error *why)
{
    Rrun__Goodbye goodbye = RRUN__GOODBYE__INIT;
    goodbye.reason = bytes_of(why->text);
    link_send(link, 0, 0, &goodbye);
    fail(link, why);
}

static bool has_grown(const struct link *link)
{
    return link->budget && link->in.capacity + link->out.capacity > link->counted_bytes;
}

static void count_memory(struct link *link)
{
    link->budget->bytes -= link->counted_bytes;
    link->counted_bytes = link->in.capacity + link->out.capacity;
    link->budget->bytes += link->counted_bytes;
}

/* A buffer keeps the size of the most that it ever held, and can give that back only while it is
 * empty. */
static void free_empty_buffers(struct link *link)
{
    if (!link->in.size)
        buffer_clear(&link->in);
    if (!link->out.size)
        buffer_clear(&link->out);
    count_memory(link);
}

static void close_largest(struct link_budget *budget)
{
    struct link *largest = LIST_FIRST(&budget->links), *link;
    LIST_FOREACH(link, &budget->links, in_budget)
        if (link->counted_bytes > largest->counted_bytes)
            largest = link;
    struct error err;
    error_format(&err, 0,
                 "a user's frames in flight may take at most %s of this runner's memory\n"
                 "make fewer calls at once",
                 units_show_size(budget->most_bytes).text);
    say_goodbye(largest, &err);
}

/* May close any link of the budget, so it is only for a link's own turn, between frames. */
static void keep_to_budget(struct link *link)
{
    if (!has_grown(link))
        return;
    struct link_budget *budget = link->budget;
    count_memory(link);
    if (budget->bytes > budget->most_bytes)
        LIST_FOREACH(link, &budget->links, in_budget)
            free_empty_buffers(link);
    while (budget->bytes > budget->most_bytes)
        close_largest(budget);
}

static int write_queue(struct link *link, struct error *err)
{
    link->lingering_bytes = 0;
    while (link->out.size && !link->write_failed) {
        ssize_t written =
            link->transport->write(link->transport, link->out.data, link->out.size, err);
        if (written == TRANSPORT_AGAIN)
            break;
        if (written < 0)
            return -1;
        buffer_consume(&link->out, (size_t)written);
    }
    return 0;
}

static void flush(struct link *link)
{
    for (int round = 0; round < ROUNDS_PER_TURN && !link->closed; round++) {
        struct error err;
        if (link->out.size > link->lingering_bytes && write_queue(link, &err) < 0) {
            /* A peer that hung up may have sent its reason first, so the link is closed only once
             * reading ends too. */
            link->write_failed = true;
            if (err.code != EPIPE && err.code != ECONNRESET)
                fail(link, &err);
        }
        if (link->out.size > QUEUE_MAX_BYTES) {
            error_format(&err, 0, "the other side has stopped reading");
            fail(link, &err);
        }
        if (link->closed || !link_has_room(link))
            return;
        size_t queued = link->out.size;
        if (link->handlers->on_room)
            link->handlers->on_room(link->context);
        if (link->out.size == queued)
            return;
    }
    link->transport->wants_write = true;
}

static int deliver(struct link *link, const struct frame *frame, struct error *err)
{
    if (frame->type == RRUN__FRAME__PING) {
        link_send(link, 0, 0, &(Rrun__Pong)RRUN__PONG__INIT);
    } else if (frame->type == RRUN__FRAME__GOODBYE) {
        auto_arena struct arena arena = { 0 };
        const Rrun__Goodbye *goodbye = frame_unpack(frame, &arena, err);
        if (!goodbye)
            return -1;
        error_format(err, 0, "%s", text_of(goodbye->reason));
        fail(link, err);
    } else if (frame->type != RRUN__FRAME__PONG) {
        return link->handlers->on_frame(link->context, frame, err);
    }
    return 0;
}

/* Login scripts may print before the agent does. */
static int skip_to_banner(struct link *link, struct error *err)
{
    const char *banner = memmem(link->in.data, link->in.size, LINK_BANNER, strlen(LINK_BANNER));
    if (banner) {
        buffer_consume(&link->in, (size_t)(banner - link->in.data) + strlen(LINK_BANNER));
        link->awaits_banner = false;
    } else if (link->in.size > CHATTER_MAX_BYTES) {
        return error_set(err, 0, "what answers there is not rrun-agent");
    }
    return 0;
}

static int deliver_frames(struct link *link, struct error *err)
{
    if (link->awaits_banner && skip_to_banner(link, err) < 0)
        return -1;
    while (!link->awaits_banner && !link->closed && link->in.size >= FRAME_HEADER_BYTES) {
        uint32_t header[3];
        memcpy(header, link->in.data, sizeof header);
        struct frame frame = { .type = (uint8_t)(ntohl(header[0]) >> 24),
                               .size = ntohl(header[0]) & FRAME_SIZE_MASK,
                               .session = ntohl(header[1]),
                               .id = ntohl(header[2]),
                               .payload = link->in.data + FRAME_HEADER_BYTES };
        size_t most =
            frame.type < FRAME_FIRST_STREAM ? FRAME_MESSAGE_MAX_BYTES : FRAME_DATA_MAX_BYTES;
        if (frame.size > most)
            return error_set(err, 0, "a frame of %zu bytes is over the limit of %zu", frame.size,
                             most);
        if (link->in.size < FRAME_HEADER_BYTES + frame.size)
            break;
        if (deliver(link, &frame, err) < 0)
            return -1;
        buffer_consume(&link->in, FRAME_HEADER_BYTES + frame.size);
        keep_to_budget(link);
    }
    return 0;
}

static void receive(struct link *link)
{
    struct transport *transport = link->transport;
    size_t total = 0;
    while (!link->closed && !link->paused) {
        if (total >= (size_t)ROUNDS_PER_TURN * READ_MOST_BYTES) {
            watch_after(&link->read_again, 0);
            return;
        }
        struct error err;
        size_t wanted = link->read_bytes;
        ssize_t got = transport->read(transport, buffer_reserve(&link->in, wanted), wanted, &err);
        if (got == TRANSPORT_AGAIN)
            return;
        if (got == 0) {
            error_format(&err, 0, "the connection was closed");
            err.code = EPIPE;
        }
        if (got <= 0) {
            fail(link, &err);
            return;
        }
        buffer_commit(&link->in, (size_t)got);
        total += (size_t)got;
        link->silent_ticks = 0;
        if (deliver_frames(link, &err) < 0)
            say_goodbye(link, &err);
        if ((size_t)got == wanted)
            link->read_bytes = SMALLER(wanted * 2, READ_MOST_BYTES);
        else if (!transport->buffers_input)
            return;
    }
}

static void turn(struct link *link, bool should_read)
{
    link->busy = true;
    link->transport->wants_write = false;
    if (should_read)
        receive(link);
    flush(link);
    keep_to_budget(link);
    link->busy = false;
    if (link->freed)
        destroy(link);
    else if (!link->closed && link->transport->wants_write)
        watch_start(&link->writable);
    else
        watch_stop(&link->writable);
}

static void on_readable(void *context)
{
    turn(context, true);
}

static void on_writable(void *context)
{
    struct link *link = context;
    /* A TLS handshake can wait to write in the middle of a read. */
    turn(link, link->transport->buffers_input && !link->out.size);
}

static void on_flush(void *context)
{
    turn(context, false);
}

static void on_lingered(void *context)
{
    struct link *link = context;
    link->lingering_bytes = 0;
    turn(link, false);
}

/* Silence is counted in ticks, not by the clock, so that a side which was itself stopped or busy
 * does not blame the other. */
static void on_tick(void *context)
{
    struct link *link = context;
    if (link->paused)
        link->silent_ticks = 0;
    if (++link->silent_ticks > PINGS_PER_SILENCE) {
        struct error err;
        error_format(&err, 0, "no answer for %s", units_show_time(link->silence_ms).text);
        err.code = ETIMEDOUT;
        fail(link, &err);
        return;
    }
    if (!link->awaits_banner && (link->silent_ticks > 1 || link->paused))
        link_send(link, 0, 0, &(Rrun__Ping)RRUN__PING__INIT);
    watch_after(&link->tick, link->silence_ms / PINGS_PER_SILENCE);
}

struct link *link_new(struct transport *transport, enum link_side side,
                      const struct link_handlers *handlers, void *context)
{
    struct link *link = xalloc(sizeof *link);
    *link = (struct link){ .transport = transport,
                           .handlers = handlers,
                           .context = context,
                           .read_bytes = READ_FIRST_BYTES,
                           .awaits_banner = side == LINK_CONTROLLER };
    watch_init_read(&link->readable, transport->read_fd, on_readable, link);
    watch_init_write(&link->writable, transport->write_fd, on_writable, link);
    watch_init_timer(&link->flush, on_flush, link);
    watch_init_timer(&link->linger, on_lingered, link);
    watch_init_timer(&link->read_again, on_readable, link);
    watch_init_timer(&link->tick, on_tick, link);
    watch_start(&link->readable);
    watch_soon(&link->read_again);
    if (side == LINK_AGENT)
        buffer_add_text(&link->out, LINK_BANNER);
    return link;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    struct error ignored;
    (void)write_queue(link, &ignored);
    stop(link);
    link->freed = true;
    if (!link->busy)
        destroy(link);
}

void link_set_budget(struct link *link, struct link_budget *budget)
{
    link->budget = budget;
    LIST_INSERT_HEAD(&budget->links, link, in_budget);
}

void link_set_silence(struct link *link, uint64_t silence_ms)
{
    link->silence_ms = silence_ms;
    link->silent_ticks = 0;
    if (silence_ms && !link->closed)
        watch_after(&link->tick, silence_ms / PINGS_PER_SILENCE);
    else
        watch_stop(&link->tick);
}

void link_pause(struct link *link, bool paused)
{
    if (link->closed || link->paused == paused)
        return;
    link->paused = paused;
    if (paused) {
        watch_stop(&link->readable);
    } else {
        watch_start(&link->readable);
        watch_soon(&link->read_again);
    }
}

bool link_has_room(const struct link *link)
{
    return link->out.size < ROOM_BYTES && !link->closed && !link->write_failed;
}

static void put_header(char *at, const struct frame *frame)
{
    uint32_t header[3] = { htonl((uint32_t)frame->type << 24 | (uint32_t)frame->size),
                           htonl(frame->session), htonl(frame->id) };
    memcpy(at, header, sizeof header);
}

/* Frames queued in one turn of the loop leave in one write. A queue that nobody reads gets a turn
 * when it grows, to be counted. */
static void flush_soon(struct link *link)
{
    if (!link->closed && !link->busy && (!link->writable.armed || has_grown(link)))
        watch_soon(&link->flush);
}

void *link_reserve(struct link *link)
{
    return buffer_reserve(&link->out, FRAME_HEADER_BYTES + FRAME_DATA_MAX_BYTES) +
           FRAME_HEADER_BYTES;
}

void link_commit(struct link *link, const struct frame *frame)
{
    put_header(link->out.data + link->out.size, frame);
    buffer_commit(&link->out, FRAME_HEADER_BYTES + frame->size);
    link->last_frame_bytes = FRAME_HEADER_BYTES + frame->size;
    flush_soon(link);
}

void link_send_frame(struct link *link, const struct frame *frame)
{
    /* The frame's size would not fit in its header. A header with no payload is sent instead, from
     * which the peer learns what went wrong. */
    if (frame->size > FRAME_SIZE_MASK) {
        put_header(
            buffer_reserve(&link->out, FRAME_HEADER_BYTES),
            &(struct frame){ frame->type, frame->session, frame->id, NULL, FRAME_SIZE_MASK });
        buffer_commit(&link->out, FRAME_HEADER_BYTES);
        flush_soon(link);
        return;
    }
    char *room = buffer_reserve(&link->out, FRAME_HEADER_BYTES + frame->size);
    if (frame->size)
        memcpy(room + FRAME_HEADER_BYTES, frame->payload, frame->size);
    link_commit(link, frame);
}

void link_send(struct link *link, uint32_t session, uint32_t id, void *message)
{
    auto_buffer struct buffer packed = { 0 };
    message_pack(message, &packed);
    link_send_frame(link, &(struct frame){ message_frame_type(message), session, id, packed.data,
                                           packed.size });
}

/* A failure is met again, and handled, in the link's own turn. */
void link_hurry(struct link *link)
{
    struct error ignored;
    if (!link->closed)
        (void)write_queue(link, &ignored);
}

void link_let_linger(struct link *link)
{
    if (link->closed || !link_has_room(link))
        return;
    link->lingering_bytes += link->last_frame_bytes;
    if (!link->linger.armed)
        watch_after(&link->linger, LINGER_MS);
}

void *frame_unpack(const struct frame *frame, struct arena *arena, struct error *err)
{
    return message_unpack(message_descriptor(frame->type), frame->payload, frame->size, arena, err);
}
