#include "controller/dispatch/streams.h"

#include <stdlib.h>
#include <unistd.h>

struct job_streams {
    struct sender *input;
    struct flow_end input_end;
    struct job_output {
        struct job_streams *streams;
        struct receiver *receiver;
        struct flow_end end;
    } outputs[2];
    bool is_finished;
    loop_callback *on_drained;
    void *context;
};

static bool is_drained(const struct job_streams *streams)
{
    return streams->is_finished && !streams->outputs[0].receiver && !streams->outputs[1].receiver;
}

static void close_output(struct job_output *output, int error)
{
    receiver_free(output->receiver);
    output->receiver = NULL;
    if (output->end.done)
        output->end.done(output->end.context, error);
}

static ssize_t write_output(void *context, const void *data, size_t size)
{
    const struct flow_end *sink = &((struct job_output *)context)->end;
    return sink->write     ? sink->write(sink->context, data, size)
           : sink->fd >= 0 ? write(sink->fd, data, size)
                           : (ssize_t)size;
}

static void on_output_done(void *context, int error)
{
    struct job_output *output = context;
    close_output(output, error);
    if (is_drained(output->streams))
        output->streams->on_drained(output->streams->context);
}

static ssize_t read_input(void *context, void *data, size_t size)
{
    const struct flow_end *source = &((struct job_streams *)context)->input_end;
    return source->read      ? source->read(source->context, data, size)
           : source->fd >= 0 ? read(source->fd, data, size)
                             : 0;
}

static void on_input_done(void *context, int error)
{
    struct job_streams *streams = context;
    sender_free(streams->input);
    streams->input = NULL;
    if (streams->input_end.done)
        streams->input_end.done(streams->input_end.context, error);
}

struct job_streams *job_streams_new(struct runner_link *link, uint32_t job_id, bool has_input,
                                    const struct task_streams *ends, loop_callback *on_drained,
                                    void *context)
{
    struct job_streams *streams = xalloc(sizeof *streams);
    *streams = (struct job_streams){ .input_end = ends->input,
                                     .on_drained = on_drained,
                                     .context = context };
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++) {
        struct job_output *output = &streams->outputs[i];
        *output = (struct job_output){ .streams = streams, .end = i ? ends->errors : ends->output };
        struct flow_end sink = { .fd = output->end.fd,
                                 .write = write_output,
                                 .done = on_output_done,
                                 .context = output,
                                 .excerpt = output->end.excerpt };
        output->receiver = receiver_new(
            &link->flows, runner_link_key(job_id, i ? RRUN__FRAME__STDERR : RRUN__FRAME__STDOUT),
            &sink);
    }
    struct flow_end source = {
        .fd = ends->input.fd, .read = read_input, .done = on_input_done, .context = streams
    };
    if (has_input)
        streams->input =
            sender_new(&link->flows, runner_link_key(job_id, RRUN__FRAME__STDIN), &source);
    return streams;
}

bool job_streams_finish(struct job_streams *streams)
{
    sender_free(streams->input);
    streams->input = NULL;
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        if (streams->outputs[i].receiver && receiver_finish(streams->outputs[i].receiver))
            close_output(&streams->outputs[i], 0);
    streams->is_finished = true;
    return is_drained(streams);
}

void job_streams_free(struct job_streams *streams)
{
    if (!streams)
        return;
    sender_free(streams->input);
    for (size_t i = 0; i < COUNT_OF(streams->outputs); i++)
        receiver_free(streams->outputs[i].receiver);
    free(streams);
}
