#include "proto/flow.h"

#include "base/clock.h"
#include "proto/packing.h"
#include "proto/readahead.h"

#include <stdlib.h>
#include <unistd.h>

#define HASH_FUNCTION(key, size, hash) ((hash) = hash_of(key))
#include <uthash.h>

enum {
    CREDIT_STEP_BYTES = FLOW_WINDOW_BYTES / 4,
    LINGERING_MAX_BYTES = 4000,
    PACKING_SLICE_US = 2000
};

struct sender {
    struct flow_key key;
    struct flows *flows;
    struct flow_end source;
    struct watch readable, kick;
    uint64_t credit;
    bool queued, draining, ended;
    /* After sender_read_ahead(): */
    struct readahead ahead;
    uint64_t sent_bytes;
    bool is_held, has_flooded, reader_is_slow;
    loop_callback *on_held;
    void *held_context;
    TAILQ_ENTRY(sender) in_ready;
    UT_hash_handle hh;
};

struct receiver {
    struct flow_key key;
    struct flows *flows; /* NULL once nothing more will arrive */
    struct flow_end sink;
    struct watch writable;
    struct buffer pending;
    size_t uncredited;
    bool reader_is_slow; /* as the sender was last told */
    UT_hash_handle hh;
};

struct tap {
    struct flow_key key;
    struct flows *flows;
    tap_callback *see;
    void *context;
    UT_hash_handle hh;
};

static unsigned hash_of(const struct flow_key *key)
{
    return ((key->session * 31 + key->type) * 0x9e3779b1U >> 8) + key->id;
}

void flows_init(struct flows *flows, struct link *link)
{
    *flows = (struct flows){ .link = link };
    TAILQ_INIT(&flows->ready);
}

static void sender_rest(struct sender *sender)
{
    if (sender->queued)
        TAILQ_REMOVE(&sender->flows->ready, sender, in_ready);
    sender->queued = false;
}

static void sender_enqueue(struct sender *sender)
{
    if (sender->queued || sender->ended || !sender->credit)
        return;
    sender->queued = true;
    TAILQ_INSERT_TAIL(&sender->flows->ready, sender, in_ready);
}

static void review_hold(struct sender *sender)
{
    if (!sender->on_held)
        return;
    bool was_held = sender->is_held;
    bool waits = sender->ahead.is_full && !sender->reader_is_slow;
    sender->has_flooded |= waits && sender->sent_bytes >= FLOW_HELD_MAX_BYTES;
    sender->is_held = waits && !sender->has_flooded;
    if (sender->is_held != was_held)
        sender->on_held(sender->held_context);
}

static void sender_end(struct sender *sender, int error)
{
    sender_rest(sender);
    watch_clear(&sender->readable);
    readahead_clear(&sender->ahead);
    review_hold(sender);
    sender->ended = true;
    struct flow_key key = sender->key;
    link_send_frame(
        sender->flows->link,
        &(struct frame){ .type = (uint8_t)key.type, .session = key.session, .id = key.id });
    /* Word of the writer's own end follows in a moment, and both can share a packet. */
    if (sender->draining)
        link_let_linger(sender->flows->link);
    sender->source.done(sender->source.context, error);
}

static void on_source_readable(void *context)
{
    struct sender *sender = context;
    sender_enqueue(sender);
    bool is_behind = !sender->credit || !link_has_room(sender->flows->link);
    /* The source's end, or its failure, is met again when its turn to be sent has come. */
    if (is_behind && (!sender->on_held || readahead_fill(&sender->ahead, sender->source.fd) <= 0 ||
                      sender->ahead.is_full))
        watch_stop(&sender->readable);
    review_hold(sender);
    flows_on_room(sender->flows);
}

static void watch_source(struct sender *sender)
{
    if (!sender->readable.event)
        watch_init_read(&sender->readable, sender->source.fd, on_source_readable, sender);
    watch_start(&sender->readable);
}

static void follow_readahead(struct sender *sender)
{
    if (sender->on_held && !sender->ahead.is_full)
        watch_source(sender);
    review_hold(sender);
}

static void send_gap(struct sender *sender)
{
    Rrun__Gap gap = RRUN__GAP__INIT;
    gap.stream = sender->key.type;
    gap.bytes = sender->ahead.gap_bytes;
    sender->ahead.gap_bytes = 0;
    link_send(sender->flows->link, sender->key.session, sender->key.id, &gap);
}

static void on_resume(void *context)
{
    flows_on_room(context);
}

/* Data that compresses well is slow to fill the link, so time must end the senders' turn too. */
static size_t pack(struct sender *sender, const void *data, size_t size, void *payload)
{
    struct flows *flows = sender->flows;
    uint64_t start_us = clock_us();
    size_t packed_size = packer_pack(sender->source.packer, data, size, payload);
    flows->packing_us += clock_us() - start_us;
    if (flows->packing_us >= PACKING_SLICE_US) {
        flows->packing_us = 0;
        if (!flows->resume.event)
            watch_init_timer(&flows->resume, on_resume, flows);
        watch_after(&flows->resume, 0);
    }
    return packed_size;
}

/* Queues a frame of what the source has. Gives what read() would. */
static ssize_t send_some(struct sender *sender)
{
    static char unpacked[PACKED_INPUT_MAX_BYTES];
    struct link *link = sender->flows->link;
    struct flow_end *source = &sender->source;
    bool packs = source->packer && source->packer->effort;
    size_t most = SMALLER(sender->credit, packs ? sizeof unpacked : FRAME_DATA_MAX_BYTES);
    void *room = link_reserve(link), *bytes = packs ? unpacked : room;
    ssize_t got = source->read ? source->read(source->context, bytes, most)
                               : readahead_take(&sender->ahead, source->fd, bytes, most);
    if (got <= 0)
        return got;
    struct flow_key key = sender->key;
    struct frame frame = { (uint8_t)key.type, key.session, key.id, NULL, (size_t)got };
    size_t packed_size = packs ? pack(sender, bytes, frame.size, room) : 0;
    if (packed_size) {
        frame.type = RRUN__FRAME__PACKED;
        frame.size = packed_size;
    } else if (packs) {
        memcpy(room, bytes, frame.size);
    }
    link_commit(link, &frame);
    if (source->is_unhurried && frame.size <= LINGERING_MAX_BYTES)
        link_let_linger(link);
    if (source->packer)
        packer_count(source->packer, frame.size);
    return got;
}

static void sender_step(struct sender *sender)
{
    const struct flow_end *source = &sender->source;
    if (sender->ahead.gap_bytes)
        send_gap(sender);
    ssize_t got = send_some(sender);
    if (got > 0) {
        sender->credit -= (size_t)got;
        sender->sent_bytes += (size_t)got;
        sender_enqueue(sender);
        follow_readahead(sender);
    } else if (got == 0 || (errno == EAGAIN && sender->draining)) {
        sender_end(sender, 0);
    } else if (errno == EINTR) {
        sender_enqueue(sender);
    } else if (errno != EAGAIN) {
        sender_end(sender, errno);
    } else if (source->fd >= 0) {
        watch_source(sender);
    }
}

void flows_on_room(struct flows *flows)
{
    while (!TAILQ_EMPTY(&flows->ready) && link_has_room(flows->link) && !flows->resume.armed) {
        struct sender *sender = TAILQ_FIRST(&flows->ready);
        TAILQ_REMOVE(&flows->ready, sender, in_ready);
        sender->queued = false;
        sender_step(sender);
    }
}

static void on_kick(void *context)
{
    flows_on_room(((struct sender *)context)->flows);
}

void sender_wake(struct sender *sender)
{
    sender_enqueue(sender);
    watch_soon(&sender->kick);
}

void sender_read_ahead(struct sender *sender, loop_callback *on_held, void *context)
{
    sender->on_held = on_held;
    sender->held_context = context;
    if (!link_has_room(sender->flows->link))
        watch_source(sender);
}

bool sender_is_held(const struct sender *sender)
{
    return sender && sender->is_held;
}

bool sender_has_flooded(const struct sender *sender)
{
    return sender && sender->has_flooded;
}

void sender_drain(struct sender *sender)
{
    sender->draining = true;
    sender_wake(sender);
}

struct sender *sender_new(struct flows *flows, struct flow_key key, const struct flow_end *source)
{
    struct sender *sender = xalloc(sizeof *sender);
    *sender = (struct sender){
        .key = key, .flows = flows, .source = *source, .credit = FLOW_WINDOW_BYTES
    };
    HASH_ADD(hh, flows->senders, key, sizeof key, sender);
    watch_init_timer(&sender->kick, on_kick, sender);
    if (source->packer)
        packer_add_stream(source->packer);
    sender_wake(sender);
    return sender;
}

void sender_free(struct sender *sender)
{
    if (!sender)
        return;
    sender_rest(sender);
    HASH_DEL(sender->flows->senders, sender);
    if (!sender->flows->senders)
        watch_clear(&sender->flows->resume);
    if (sender->source.packer)
        packer_remove_stream(sender->source.packer);
    watch_clear(&sender->readable);
    watch_clear(&sender->kick);
    readahead_clear(&sender->ahead);
    free(sender);
}

static int on_credit(struct flows *flows, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Credit *credit = frame_unpack(frame, &arena, err);
    if (!credit)
        return -1;
    struct flow_key key = { frame->session, frame->id, credit->stream };
    struct sender *sender;
    HASH_FIND(hh, flows->senders, &key, sizeof key, sender);
    if (!sender || sender->ended)
        return 0;
    sender->credit = SMALLER(sender->credit + credit->bytes, FLOW_WINDOW_BYTES);
    if (credit->closed) {
        sender_end(sender, EPIPE);
        return 0;
    }
    sender->reader_is_slow = credit->reader_is_slow;
    if (credit->tail_bytes && sender->on_held)
        readahead_allow_gaps(&sender->ahead, credit->head_bytes, credit->tail_bytes,
                             text_of(credit->needed_text));
    sender_enqueue(sender);
    follow_readahead(sender);
    return 0;
}

static int on_gap(struct flows *flows, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const Rrun__Gap *gap = frame_unpack(frame, &arena, err);
    if (!gap)
        return -1;
    struct flow_key key = { frame->session, frame->id, gap->stream };
    struct receiver *receiver;
    HASH_FIND(hh, flows->receivers, &key, sizeof key, receiver);
    if (!receiver)
        return 0;
    const struct flow_excerpt *excerpt = &receiver->sink.excerpt;
    if (!excerpt->tail_bytes)
        return error_set(err, 0, "a part of a stream was left out, though all of it is needed");
    excerpt->on_gap(excerpt->context, gap->bytes);
    return 0;
}

static void send_credit(struct receiver *receiver, bool closed)
{
    Rrun__Credit credit = RRUN__CREDIT__INIT;
    credit.stream = receiver->key.type;
    credit.bytes = (uint32_t)receiver->uncredited;
    credit.closed = closed;
    credit.reader_is_slow = receiver->reader_is_slow;
    credit.head_bytes = receiver->sink.excerpt.head_bytes;
    credit.tail_bytes = receiver->sink.excerpt.tail_bytes;
    credit.needed_text = bytes_of(receiver->sink.excerpt.needed_text);
    receiver->uncredited = 0;
    if (receiver->flows)
        link_send(receiver->flows->link, receiver->key.session, receiver->key.id, &credit);
}

bool receiver_finish(struct receiver *receiver)
{
    if (receiver->flows)
        HASH_DEL(receiver->flows->receivers, receiver);
    receiver->flows = NULL;
    return !receiver->pending.size;
}

static void receiver_end(struct receiver *receiver, int error)
{
    if (error)
        send_credit(receiver, true);
    receiver_finish(receiver);
    buffer_clear(&receiver->pending);
    watch_clear(&receiver->writable);
    receiver->sink.done(receiver->sink.context, error);
}

/* Gives how much the sink took, or -1 if it failed and the receiver has ended. */
static ssize_t receiver_offer(struct receiver *receiver, const char *data, size_t size)
{
    struct flow_end *sink = &receiver->sink;
    size_t taken = 0;
    while (taken < size) {
        ssize_t written = sink->write ? sink->write(sink->context, data + taken, size - taken)
                                      : write(sink->fd, data + taken, size - taken);
        if (written >= 0) {
            taken += (size_t)written;
        } else if (errno == EAGAIN) {
            break;
        } else if (errno != EINTR) {
            receiver_end(receiver, errno);
            return -1;
        }
    }
    receiver->uncredited += taken;
    if (receiver->uncredited >= CREDIT_STEP_BYTES)
        send_credit(receiver, false);
    return (ssize_t)taken;
}

/* The two marks lie apart, so that a reader that is about as fast as the link costs few frames. */
static void tell_of_slow_reader(struct receiver *receiver)
{
    bool is_slow = receiver->pending.size >= FLOW_WINDOW_BYTES / (receiver->reader_is_slow ? 8 : 2);
    if (is_slow == receiver->reader_is_slow)
        return;
    receiver->reader_is_slow = is_slow;
    send_credit(receiver, false);
}

static void on_sink_writable(void *context)
{
    struct receiver *receiver = context;
    ssize_t taken = receiver_offer(receiver, receiver->pending.data, receiver->pending.size);
    if (taken < 0)
        return;
    buffer_consume(&receiver->pending, (size_t)taken);
    tell_of_slow_reader(receiver);
    if (receiver->pending.size)
        return;
    watch_stop(&receiver->writable);
    if (!receiver->flows)
        receiver_end(receiver, 0);
}

void receiver_wake(struct receiver *receiver)
{
    if (receiver->pending.size)
        on_sink_writable(receiver);
}

static int on_data(struct flows *flows, const struct frame *frame, struct error *err)
{
    struct flow_key key = { frame->session, frame->id, frame->type };
    struct receiver *receiver;
    HASH_FIND(hh, flows->receivers, &key, sizeof key, receiver);
    if (!receiver) {
        if (frame->size)
            send_credit(&(struct receiver){ .key = key, .flows = flows }, true);
        return 0;
    }
    if (!frame->size) {
        if (receiver_finish(receiver))
            receiver_end(receiver, 0);
        return 0;
    }
    if (receiver->pending.size + receiver->uncredited + frame->size > FLOW_WINDOW_BYTES)
        return error_set(err, 0, "a stream was sent past its credit");
    struct tap *tap;
    HASH_FIND(hh, flows->taps, &key, sizeof key, tap);
    if (tap)
        tap->see(tap->context, frame->payload, frame->size);
    ssize_t taken =
        receiver->pending.size ? 0 : receiver_offer(receiver, frame->payload, frame->size);
    if (taken < 0 || (size_t)taken == frame->size)
        return 0;
    buffer_add(&receiver->pending, (const char *)frame->payload + taken,
               frame->size - (size_t)taken);
    tell_of_slow_reader(receiver);
    if (receiver->sink.fd < 0)
        return 0;
    if (!receiver->writable.event)
        watch_init_write(&receiver->writable, receiver->sink.fd, on_sink_writable, receiver);
    watch_start(&receiver->writable);
    return 0;
}

bool flows_want(const struct frame *frame)
{
    return frame->type == RRUN__FRAME__CREDIT || frame->type == RRUN__FRAME__GAP ||
           frame->type >= FRAME_FIRST_STREAM;
}

int flows_on_frame(struct flows *flows, const struct frame *frame, struct error *err)
{
    return frame->type == RRUN__FRAME__CREDIT ? on_credit(flows, frame, err)
           : frame->type == RRUN__FRAME__GAP  ? on_gap(flows, frame, err)
                                              : on_data(flows, frame, err);
}

struct receiver *receiver_new(struct flows *flows, struct flow_key key, const struct flow_end *sink)
{
    struct receiver *receiver = xalloc(sizeof *receiver);
    *receiver = (struct receiver){ .key = key, .flows = flows, .sink = *sink };
    HASH_ADD(hh, flows->receivers, key, sizeof key, receiver);
    return receiver;
}

void receiver_free(struct receiver *receiver)
{
    if (!receiver)
        return;
    receiver_finish(receiver);
    watch_clear(&receiver->writable);
    buffer_clear(&receiver->pending);
    free(receiver);
}

struct tap *tap_new(struct flows *flows, struct flow_key key, tap_callback *see, void *context)
{
    struct tap *tap = xalloc(sizeof *tap);
    *tap = (struct tap){ .key = key, .flows = flows, .see = see, .context = context };
    HASH_ADD(hh, flows->taps, key, sizeof key, tap);
    return tap;
}

void tap_free(struct tap *tap)
{
    if (tap)
        HASH_DEL(tap->flows->taps, tap);
    free(tap);
}
