#include "controller/files/return/writeback.h"

#include "controller/files/return/leftovers.h"
#include "controller/files/return/written.h"

enum {
    /* With this much unwritten, the runner gets no more credit. */
    ARRIVED_MAX_BYTES = 1024 * 1024,
    /* Less than this waits for more, so that a few small files cost one piece of work. */
    BATCH_LEAST_BYTES = 64 * 1024
};

struct writeback {
    struct inputs *inputs; /* pinned */
    struct workers *writer;
    char *folder;
    struct receiver *receiver; /* NULL from writeback_end() on */
    struct buffer arrived;
    bool has_begun, has_stream_ended, is_refused;
    bool is_ending, is_busy, is_freed;
    loop_callback *on_ended;
    void *context;
    /* The writer's while `is_busy`. */
    struct written *written;   /* from the first byte until all is done */
    struct written *collector; /* likewise, if there is a folder and --collect */
    struct buffer batch;
    bool is_malformed, has_collected;
    struct writeback_result result;
    /* Set before the writer's last turn. */
    bool is_wanted, is_whole;
};

static void run_batch(void *context)
{
    struct writeback *writeback = context;
    struct buffer *batch = &writeback->batch;
    writeback->is_malformed =
        writeback->is_malformed || !written_add(writeback->written, batch->data, batch->size);
    if (writeback->collector && !writeback->is_malformed)
        (void)written_add(writeback->collector, batch->data, batch->size);
    buffer_consume(batch, batch->size);
}

static void run_finish(void *context)
{
    struct writeback *writeback = context;
    struct writeback_result *result = &writeback->result;
    struct error err;
    run_batch(writeback);
    if (writeback->is_wanted && written_finish(writeback->written, writeback->is_whole,
                                               &result->notes, &result->placed, &err) < 0)
        result->fault = xstrdup(err.text);
    /* After a fault the test is run again, and must not be counted twice. */
    auto_strings struct strings collected = { 0 };
    if (writeback->collector && writeback->is_wanted && !result->fault &&
        written_finish(writeback->collector, true, &result->notes, &collected, &err) < 0)
        result->fault = xstrdup(err.text);
    writeback->has_collected = collected.count;
    written_free(writeback->written);
    written_free(writeback->collector);
    writeback->written = writeback->collector = NULL;
}

static void on_writer_done(void *context);

static void keep_writer_busy(struct writeback *writeback)
{
    if (writeback->is_busy || !writeback->written ||
        (writeback->receiver && writeback->arrived.size < BATCH_LEAST_BYTES))
        return;
    struct buffer empty = writeback->batch;
    writeback->batch = writeback->arrived;
    writeback->arrived = empty;
    writeback->is_busy = true;
    work_submit(writeback->writer, writeback->receiver ? run_batch : run_finish, on_writer_done,
                writeback);
}

static void on_writer_done(void *context)
{
    struct writeback *writeback = context;
    writeback->is_busy = false;
    writeback->is_refused = writeback->is_malformed;
    keep_writer_busy(writeback);
    if (writeback->receiver)
        receiver_wake(writeback->receiver);
    else if (!writeback->is_busy && writeback->is_freed)
        writeback_free(writeback);
    else if (!writeback->is_busy)
        writeback->on_ended(writeback->context);
}

static ssize_t on_bytes(void *context, const void *data, size_t size)
{
    struct writeback *writeback = context;
    if (writeback->is_refused ||
        (writeback->arrived.size >= ARRIVED_MAX_BYTES && !writeback->is_ending)) {
        errno = writeback->is_refused ? EPROTO : EAGAIN;
        return -1;
    }
    const struct tree *tree = inputs_tree(writeback->inputs, true);
    if (!writeback->has_begun)
        writeback->written = written_new(tree, writeback->folder);
    if (!writeback->has_begun && writeback->folder && tree->workspace->fence.collected.count)
        writeback->collector = written_new_collector(tree);
    writeback->has_begun = true;
    buffer_add(&writeback->arrived, data, size);
    keep_writer_busy(writeback);
    return (ssize_t)size;
}

static void on_stream_end(void *context, int error)
{
    ((struct writeback *)context)->has_stream_ended = !error;
}

static void run_sweep(void *context)
{
    leftovers_sweep(context);
}

struct writeback *writeback_new(struct inputs *inputs, struct flows *flows, struct flow_key key,
                                const char *folder)
{
    const struct workspace *workspace = inputs_tree(inputs, true)->workspace;
    if ((!folder || workspace->fence.collected.count) &&
        leftovers_may_exist(workspace->settings.cache_dir))
        work_submit(workspace->writer, run_sweep, free, xstrdup(workspace->settings.cache_dir));
    struct writeback *writeback = xalloc(sizeof *writeback);
    *writeback = (struct writeback){ .inputs = inputs_pin(inputs),
                                     .writer = workspace->writer,
                                     .folder = folder ? xstrdup(folder) : NULL };
    writeback->receiver = receiver_new(
        flows, key,
        &(struct flow_end){
            .fd = -1, .write = on_bytes, .done = on_stream_end, .context = writeback });
    return writeback;
}

bool writeback_end(struct writeback *writeback, const Rrun__Exit *exit, loop_callback *on_ended,
                   void *context)
{
    /* The receiver may hold the last window of the stream, and its end. */
    writeback->is_ending = true;
    receiver_wake(writeback->receiver);
    receiver_free(writeback->receiver);
    writeback->receiver = NULL;

    /* After a fault, such as damage in the runner's cache, a file that the test only moved may not
     * hold the caller's bytes. */
    writeback->is_wanted = exit && exit->outcome != RRUN__EXIT__OUTCOME__FAULT &&
                           exit->outcome != RRUN__EXIT__OUTCOME__INPUT_CHANGED;
    bool wrote = writeback->is_wanted && exit->files && exit->files->wrote;
    writeback->is_whole = wrote && writeback->has_stream_ended;
    if (wrote && !writeback->has_stream_ended && !writeback->has_begun)
        writeback->result.fault = xstrdup("the files that the test wrote did not arrive");
    writeback->on_ended = on_ended;
    writeback->context = context;
    keep_writer_busy(writeback);
    return !writeback->is_busy;
}

const struct writeback_result *writeback_result(const struct writeback *writeback)
{
    return &writeback->result;
}

bool writeback_has_applied(const struct writeback *writeback)
{
    return writeback->has_begun && writeback->is_whole &&
           (!writeback->folder || writeback->has_collected);
}

void writeback_free(struct writeback *writeback)
{
    if (!writeback)
        return;
    if (writeback->receiver)
        writeback_end(writeback, NULL, NULL, NULL);
    writeback->is_freed = true;
    if (writeback->is_busy)
        return;
    buffer_clear(&writeback->arrived);
    buffer_clear(&writeback->batch);
    free(writeback->result.fault);
    strings_clear(&writeback->result.notes);
    strings_clear(&writeback->result.placed);
    free(writeback->folder);
    inputs_unpin(writeback->inputs);
    free(writeback);
}
