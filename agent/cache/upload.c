#include "agent/cache/upload.h"

#include <stdlib.h>

enum {
    /* Less than this waits for more, so that a small file costs one piece of work. */
    WRITE_LEAST_BYTES = 256 * 1024,
    WAITING_MAX_BYTES = 1024 * 1024,
    /* All writers lock the same two folders, so more of them would only take cores from the loop.
     */
    BATCHES_AT_ONCE = 2,
    BATCH_PIECES_MAX = 64
};

struct uploads {
    struct store *store;
    struct caller caller;
    uint64_t received_bytes;
    STAILQ_HEAD(, upload) due; /* each has a piece to be written */
    unsigned batch_count;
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
    struct uploads *uploads;
    upload_callback *done; /* NULL once its owner has freed it */
    void *context;

    struct receiver *receiver;
    uint64_t received_bytes;
    struct buffer waiting;
    bool has_stream_ended, is_writing;
    STAILQ_ENTRY(upload) in_due;

    /* The worker's, while is_writing. */
    struct buffer piece;
    bool is_last_piece;
    struct incoming incoming;
    int result;
    struct error err;
};

static void write_piece(struct upload *upload)
{
    upload->result = store_write(upload->store, &upload->incoming, buffer_text(&upload->piece),
                                 upload->piece.size, &upload->err);
    buffer_consume(&upload->piece, upload->piece.size);
    if (upload->result < 0)
        store_abandon(upload->store, &upload->incoming);
    else if (upload->is_last_piece)
        upload->result =
            store_commit(upload->store, &upload->incoming, &upload->object, &upload->err);
}

static void destroy(void *context)
{
    struct upload *upload = context;
    store_abandon(upload->store, &upload->incoming);
    buffer_clear(&upload->waiting);
    buffer_clear(&upload->piece);
    free(upload);
}

static void dispose(struct upload *upload)
{
    if (upload->incoming.fd >= 0)
        work_submit(upload->uploads->caller.workers, destroy, NULL, upload);
    else
        destroy(upload);
}

static void write_batch(void *context)
{
    struct piece_batch *batch = context;
    for (size_t i = 0; i < batch->count; i++)
        write_piece(batch->members[i]);
}

static void on_batch_written(void *context);

static void start_batch(struct uploads *uploads)
{
    if (uploads->batch_count == BATCHES_AT_ONCE || STAILQ_EMPTY(&uploads->due))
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
    work_submit(uploads->caller.workers, write_batch, on_batch_written, batch);
}

static void write_if_due(struct upload *upload)
{
    if (upload->is_writing ||
        (upload->waiting.size < WRITE_LEAST_BYTES && !upload->has_stream_ended))
        return;
    struct buffer empty = upload->piece;
    upload->piece = upload->waiting;
    upload->waiting = empty;
    upload->is_last_piece = upload->has_stream_ended;
    upload->is_writing = true;
    STAILQ_INSERT_TAIL(&upload->uploads->due, upload, in_due);
    start_batch(upload->uploads);
}

static void on_written(struct upload *upload)
{
    upload->is_writing = false;
    if (!upload->done) {
        dispose(upload);
    } else if (upload->result || upload->is_last_piece) {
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
    free(batch);
    uploads->batch_count--;
    start_batch(uploads);
    if (uploads->is_freed)
        uploads_free(uploads);
}

static ssize_t on_bytes(void *context, const void *data, size_t size)
{
    struct upload *upload = context;
    bool is_too_long = size > upload->object.size - upload->received_bytes;
    if (is_too_long || upload->waiting.size >= WAITING_MAX_BYTES) {
        errno = is_too_long ? EIO : EAGAIN;
        return -1;
    }
    upload->uploads->received_bytes += size;
    upload->received_bytes += size;
    buffer_add(&upload->waiting, data, size);
    write_if_due(upload);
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
    *upload = (struct upload){ uploads->store, *object, uploads,
                               done,           context, .incoming = INCOMING_INIT };
    struct flow_end sink = {
        .fd = -1, .write = on_bytes, .done = on_stream_end, .context = upload
    };
    upload->receiver =
        receiver_new(caller->flows, caller_key(caller, id, RRUN__FRAME__CONTENT), &sink);
    return upload;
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
