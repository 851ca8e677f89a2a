#include "agent/cache/upload.h"

#include "base/fd.h"
#include "base/resident.h"
#include "proto/delta.h"

#include <stdlib.h>

enum {
    /* Less than this waits for more, so that a small file costs one piece of work. */
    WRITE_LEAST_BYTES = 256 * 1024,
    WAITING_MAX_BYTES = 1024 * 1024,
    /* All writers lock the same two folders, so more of them would only take cores from the loop.
     */
    BATCHES_AT_ONCE = 2,
    BATCH_PIECES_MAX = 64,
    /* Small files have next to nothing to hash, so a second writer would only wait for locks. */
    SHARED_PIECES_MAX = 32,
    /* A few bytes of a delta can make gigabytes, which must not keep a writer to themselves. */
    DELTA_BLOCKS_PER_PIECE_MAX = 8
};

struct uploads {
    struct store *store;
    struct caller caller;
    uint64_t received_bytes;
    STAILQ_HEAD(, upload) due;       /* each has a piece to be written */
    size_t batch_count, piece_count; /* with the workers */
    bool is_freed;
};

struct piece_batch {
    struct uploads *uploads;
    struct upload *members[BATCH_PIECES_MAX];
    size_t count;
};

struct upload {
    struct store *store;
    struct object object;
    const char *user;
    struct uploads *uploads;
    base_callback *on_chosen; /* set while a base is being chosen */
    upload_callback *done;    /* NULL once its owner has freed it */
    void *context;

    struct receiver *receiver;
    uint64_t received_bytes;
    struct buffer waiting;
    size_t counted_bytes; /* of both buffers, among the caller's held_bytes */
    bool has_stream_ended, is_writing, is_delta;
    STAILQ_ENTRY(upload) in_due;

    /* The worker's, while is_writing. */
    struct buffer piece;
    bool is_last_piece, is_complete;
    ARRAY(struct object) offered; /* until one is chosen; then it is the first */
    int base_fd;
    struct incoming incoming;
    int result;
    struct error err;
};

static void open_base(struct upload *upload)
{
    for (size_t i = 0; i < upload->offered.count && upload->base_fd < 0; i++) {
        struct object *base = &upload->offered.items[0];
        *base = upload->offered.items[i];
        upload->base_fd = store_open_sent(upload->store, upload->user, &base->digest, base->size);
    }
}

/* Leaves in the piece what it has not got to. */
static int write_delta(struct upload *upload)
{
    auto_free uint8_t *bytes = xrealloc(NULL, DELTA_BLOCK_BYTES);
    for (int i = 0; i < DELTA_BLOCKS_PER_PIECE_MAX && delta_has_block(&upload->piece); i++) {
        size_t size = delta_apply_block(&upload->piece, upload->base_fd, bytes);
        if (!size || size > upload->object.size - upload->incoming.size)
            return STORE_MISMATCH;
        if (store_write(upload->store, &upload->incoming, bytes, size, &upload->err) < 0)
            return -1;
    }
    return 0;
}

static int write_plain(struct upload *upload)
{
    int result = store_write(upload->store, &upload->incoming, buffer_text(&upload->piece),
                             upload->piece.size, &upload->err);
    buffer_consume(&upload->piece, upload->piece.size);
    return result;
}

static void write_piece(struct upload *upload)
{
    resident_prepare_for(upload->object.size);
    upload->result = upload->is_delta ? write_delta(upload) : write_plain(upload);
    upload->is_complete = upload->is_last_piece && !delta_has_block(&upload->piece);
    if (upload->result)
        store_abandon(upload->store, &upload->incoming);
    else if (upload->is_complete)
        upload->result =
            store_commit(upload->store, &upload->incoming, &upload->object, &upload->err);
    if (!upload->result && upload->is_complete && upload->object.size >= DELTA_FILE_LEAST_BYTES)
        store_note_sender(upload->store, upload->user, &upload->object.digest);
}

static void destroy(void *context)
{
    struct upload *upload = context;
    store_abandon(upload->store, &upload->incoming);
    fd_close(&upload->base_fd);
    free(upload->offered.items);
    buffer_clear(&upload->waiting);
    buffer_clear(&upload->piece);
    free(upload);
}

static void count_memory(struct upload *upload, size_t bytes)
{
    *upload->uploads->caller.held_bytes += bytes - upload->counted_bytes;
    upload->counted_bytes = bytes;
}

static void dispose(struct upload *upload)
{
    count_memory(upload, 0);
    if (upload->incoming.fd >= 0 || upload->base_fd >= 0)
        work_submit(upload->uploads->caller.workers, destroy, NULL, upload);
    else
        destroy(upload);
}

static void write_batch(void *context)
{
    struct piece_batch *batch = context;
    for (size_t i = 0; i < batch->count; i++)
        (batch->members[i]->on_chosen ? open_base : write_piece)(batch->members[i]);
}

static void on_batch_written(void *context);

static void start_batch(struct uploads *uploads)
{
    if (uploads->batch_count == BATCHES_AT_ONCE || uploads->piece_count > SHARED_PIECES_MAX ||
        STAILQ_EMPTY(&uploads->due))
        return;
    struct piece_batch *batch = xalloc(sizeof *batch);
    batch->uploads = uploads;
    for (size_t bytes = 0; !STAILQ_EMPTY(&uploads->due) && batch->count < BATCH_PIECES_MAX &&
                           bytes < WAITING_MAX_BYTES;) {
        struct upload *upload = batch->members[batch->count++] = STAILQ_FIRST(&uploads->due);
        STAILQ_REMOVE_HEAD(&uploads->due, in_due);
        bytes += upload->piece.size;
    }
    uploads->batch_count++;
    uploads->piece_count += batch->count;
    work_submit(uploads->caller.workers, write_batch, on_batch_written, batch);
}

static void hand_to_worker(struct upload *upload)
{
    upload->is_writing = true;
    STAILQ_INSERT_TAIL(&upload->uploads->due, upload, in_due);
    start_batch(upload->uploads);
}

static void take_waiting(struct upload *upload)
{
    if (upload->piece.size) {
        buffer_add(&upload->piece, buffer_text(&upload->waiting), upload->waiting.size);
        buffer_consume(&upload->waiting, upload->waiting.size);
    } else {
        struct buffer empty = upload->piece;
        upload->piece = upload->waiting;
        upload->waiting = empty;
    }
    upload->is_last_piece = upload->has_stream_ended;
}

static void write_if_due(struct upload *upload)
{
    if (upload->is_writing)
        return;
    if (!delta_has_block(&upload->piece)) {
        if (upload->waiting.size < (upload->is_delta ? 1 : WRITE_LEAST_BYTES) &&
            !upload->has_stream_ended)
            return;
        take_waiting(upload);
    }
    hand_to_worker(upload);
}

static void announce_base(struct upload *upload)
{
    base_callback *on_chosen = upload->on_chosen;
    upload->on_chosen = NULL;
    upload->is_delta = upload->base_fd >= 0;
    Rrun__Version base = RRUN__VERSION__INIT;
    if (upload->is_delta) {
        base.digest =
            (ProtobufCBinaryData){ sizeof(struct digest), upload->offered.items->digest.bytes };
        base.size = upload->offered.items->size;
    }
    on_chosen(upload->context, upload->is_delta ? &base : NULL);
    write_if_due(upload);
}

static void on_written(struct upload *upload)
{
    upload->is_writing = false;
    if (!upload->done) {
        dispose(upload);
    } else if (upload->on_chosen) {
        announce_base(upload);
    } else if (upload->result || upload->is_complete) {
        receiver_free(upload->receiver);
        upload->receiver = NULL;
        struct error err = upload->err;
        upload->done(upload->context, upload->result, &err);
    } else {
        write_if_due(upload);
        receiver_wake(upload->receiver);
    }
}

static void on_batch_written(void *context)
{
    struct piece_batch *batch = context;
    struct uploads *uploads = batch->uploads;
    for (size_t i = 0; i < batch->count; i++)
        on_written(batch->members[i]);
    uploads->piece_count -= batch->count;
    free(batch);
    uploads->batch_count--;
    start_batch(uploads);
    if (uploads->is_freed)
        uploads_free(uploads);
}

static ssize_t on_bytes(void *context, const void *data, size_t size)
{
    struct upload *upload = context;
    bool is_too_long = !upload->is_delta && size > upload->object.size - upload->received_bytes;
    if (is_too_long || upload->waiting.size >= WAITING_MAX_BYTES) {
        errno = is_too_long ? EIO : EAGAIN;
        return -1;
    }
    upload->uploads->received_bytes += size;
    upload->received_bytes += size;
    buffer_add(&upload->waiting, data, size);
    write_if_due(upload);
    count_memory(upload, upload->waiting.capacity + upload->piece.capacity);
    return (ssize_t)size;
}

/* A stream that broke off needs no handling of its own, since its digest will not match. */
static void on_stream_end(void *context, int error)
{
    (void)error;
    struct upload *upload = context;
    upload->has_stream_ended = true;
    write_if_due(upload);
}

struct uploads *uploads_new(struct store *store, const struct caller *caller)
{
    struct uploads *uploads = xalloc(sizeof *uploads);
    *uploads = (struct uploads){ store, *caller };
    STAILQ_INIT(&uploads->due);
    return uploads;
}

void uploads_free(struct uploads *uploads)
{
    uploads->is_freed = true;
    if (!uploads->batch_count)
        free(uploads);
}

uint64_t uploads_progress(const struct uploads *uploads)
{
    return uploads->received_bytes;
}

struct upload *upload_new(struct uploads *uploads, const struct object *object, uint32_t id,
                          upload_callback *done, void *context)
{
    const struct caller *caller = &uploads->caller;
    struct upload *upload = xalloc(sizeof *upload);
    *upload = (struct upload){ .store = uploads->store,
                               .object = *object,
                               .user = caller->user,
                               .uploads = uploads,
                               .done = done,
                               .context = context,
                               .base_fd = -1,
                               .incoming = INCOMING_INIT };
    struct flow_end sink = {
        .fd = -1, .write = on_bytes, .done = on_stream_end, .context = upload
    };
    upload->receiver =
        receiver_new(caller->flows, caller_key(caller, id, RRUN__FRAME__CONTENT), &sink);
    return upload;
}

bool upload_choose_base(struct upload *upload, const Rrun__Offer *offer, base_callback *on_chosen)
{
    if (upload->received_bytes || upload->has_stream_ended)
        return false;
    for (size_t i = 0; i < SMALLER(offer->n_versions, DELTA_OFFER_MAX); i++)
        array_push(&upload->offered, (struct object){ digest_from_bytes(offer->versions[i]->digest),
                                                      offer->versions[i]->size });
    upload->on_chosen = on_chosen;
    hand_to_worker(upload);
    return true;
}

void upload_free(struct upload *upload)
{
    if (!upload)
        return;
    receiver_free(upload->receiver);
    upload->done = NULL;
    if (!upload->is_writing)
        dispose(upload);
}
