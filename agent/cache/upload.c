#include "agent/cache/upload.h"

#include <stdlib.h>

enum {
    /* Less than this waits for more, so that a small file costs one piece of work. */
    WRITE_LEAST_BYTES = 256 * 1024,
    WAITING_MAX_BYTES = 1024 * 1024
};

struct upload {
    struct store *store;
    struct object object;
    struct workers *workers;
    upload_callback *done; /* NULL once its owner has freed it */
    void *context;

    struct receiver *receiver;
    uint64_t *progress, received_bytes;
    struct buffer waiting;
    bool has_stream_ended, is_writing;

    /* The worker's, while is_writing. */
    struct buffer piece;
    bool is_last_piece;
    struct incoming incoming;
    int result;
    struct error err;
};

static void write_piece(void *context)
{
    struct upload *upload = context;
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
        work_submit(upload->workers, destroy, NULL, upload);
    else
        destroy(upload);
}

static void on_written(void *context);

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
    work_submit(upload->workers, write_piece, on_written, upload);
}

static void on_written(void *context)
{
    struct upload *upload = context;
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

static ssize_t on_bytes(void *context, const void *data, size_t size)
{
    struct upload *upload = context;
    bool is_too_long = size > upload->object.size - upload->received_bytes;
    if (is_too_long || upload->waiting.size >= WAITING_MAX_BYTES) {
        errno = is_too_long ? EIO : EAGAIN;
        return -1;
    }
    ++*upload->progress;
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

struct upload *upload_new(struct store *store, const struct object *object,
                          const struct caller *caller, uint32_t id, uint64_t *progress,
                          upload_callback *done, void *context)
{
    struct upload *upload = xalloc(sizeof *upload);
    *upload = (struct upload){ store, *object, caller->workers,
                               done,  context, .incoming = INCOMING_INIT };
    upload->progress = progress;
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
