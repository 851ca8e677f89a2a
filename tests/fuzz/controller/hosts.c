/* What is read on the way to an agent. */
#include "../fuzz.h"

#include "base/buffer.h"
#include "controller/links/bootstrap.h"
#include "controller/links/slurm/job.h"
#include "controller/links/slurm/request.h"

/* A login that prints the input, `piece_bytes` at a time, and takes whatever is sent. */
struct shell {
    struct transport base;
    struct input rest;
    size_t piece_bytes;
};

static ssize_t shell_read(struct transport *transport, void *data, size_t size, struct error *err)
{
    (void)err;
    struct shell *shell = (struct shell *)transport;
    size = SMALLER(size, shell->piece_bytes);
    size = SMALLER(size, shell->rest.size);
    memcpy(data, shell->rest.text, size);
    shell->rest = (struct input){ shell->rest.text + size, shell->rest.size - size };
    return (ssize_t)size;
}

static ssize_t shell_write(struct transport *transport, const void *data, size_t size,
                           struct error *err)
{
    (void)transport, (void)data, (void)err;
    return (ssize_t)size;
}

static void shell_free(struct transport *transport)
{
    (void)transport;
}

/* Gives what the link would get. */
static void read_login(struct input input, const char *agent, size_t piece_bytes,
                       struct buffer *out)
{
    struct error err;
    struct bootstrap *bootstrap = bootstrap_new(agent, &err);
    require(bootstrap);
    struct shell shell = { { .read = shell_read, .write = shell_write, .free = shell_free },
                           input,
                           piece_bytes };
    struct transport *stream = bootstrap_wrap(bootstrap, &shell.base);
    char piece[100];
    for (ssize_t got; (got = stream->read(stream, piece, sizeof piece, &err)) > 0;)
        buffer_add(out, piece, (size_t)got);
    require(strlen(bootstrap_chatter(bootstrap)) <= input.size);
    stream->free(stream);
    bootstrap_free(bootstrap);
}

/* The input is read as a login's stdout, as what scontrol prints, and as a slurm:
 * host's options. */
FUZZ_TARGET(hosts)
{
    static const char *agent;
    if (!agent)
        agent = input_save((struct input){ "agent", strlen("agent") }, "rrun-agent");
    auto_buffer struct buffer whole = { 0 }, bytewise = { 0 };
    read_login(input, agent, SIZE_MAX, &whole);
    read_login(input, agent, 1, &bytewise);
    require(whole.size == bytewise.size &&
            memcmp(buffer_text(&whole), buffer_text(&bytewise), whole.size) == 0);
    /* It is the input's end, but for the line break that a banner at the very start is given. */
    size_t size = SMALLER(whole.size, input.size);
    require(memcmp(buffer_text(&whole) + whole.size - size, input.text + input.size - size, size) ==
            0);

    auto_slurm_job struct slurm_job job = { 0 };
    slurm_job_parse(input.text, "7", &job);

    struct slurm_request request;
    struct error err;
    (void)slurm_request_parse(input.text, &request, &err);
    slurm_request_clear(&request);
}
