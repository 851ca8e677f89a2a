#include "controller/hosts/host.h"

#include "base/units.h"
#include "controller/hosts/dial.h"

#include <stdlib.h>

static int on_hello(struct host *host, const struct frame *frame, struct error *err)
{
    if (frame->type != RRUN__FRAME__HELLO)
        return error_set(err, 0, "an agent must start with a Hello");
    const Rrun__Hello *hello = frame_unpack(frame, &host->arena, err);
    if (!hello)
        return -1;
    if (hello->protocol < PROTOCOL_OLDEST_VERSION || hello->oldest_protocol > PROTOCOL_VERSION)
        return error_set(err, 0,
                         "rrun-agent %s speaks protocol %u to %u, and rrun " RRUN_VERSION
                         " speaks %d to %d\nupgrade the older side",
                         text_of(hello->version), hello->oldest_protocol, hello->protocol,
                         PROTOCOL_OLDEST_VERSION, PROTOCOL_VERSION);
    Rrun__Greeting greeting = RRUN__GREETING__INIT;
    greeting.protocol = SMALLER(hello->protocol, PROTOCOL_VERSION);
    greeting.silence_ms = (uint32_t)SMALLER(host->call->options.link_timeout_ms, UINT32_MAX);
    host_send(host, 0, &greeting);
    link_set_silence(host->flows.link, greeting.silence_ms);
    watch_stop(&host->deadline);
    host->hello = hello;
    host->handlers->on_ready(host->context);
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct host *host = context;
    if (!host->hello)
        return on_hello(host, frame, err);
    return flows_want(frame) ? flows_on_frame(&host->flows, frame, err)
                             : host->handlers->on_frame(host->context, frame, err);
}

static void on_room(void *context)
{
    flows_on_room(&((struct host *)context)->flows);
}

static void on_closed(void *context, const struct error *cause)
{
    struct host *host = context;
    struct error err = *cause;
    watch_stop(&host->deadline);
    if (!host->hello || err.code == EPIPE || err.code == ECONNRESET)
        dial_explain(host->dial, &err);
    host->handlers->on_lost(host->context, &err);
}

static void on_deadline(void *context)
{
    struct host *host = context;
    struct error err;
    error_format(&err, 0, "no answer within %s",
                 units_show_time(host->call->options.connect_timeout_ms).text);
    link_free(host->flows.link);
    host->flows.link = NULL;
    dial_free(host->dial);
    host->dial = NULL;
    host->handlers->on_lost(host->context, &err);
}

static void on_dialled(void *context, struct transport *transport, const struct error *err)
{
    static const struct link_handlers handlers = { on_frame, on_room, on_closed };
    struct host *host = context;
    if (transport)
        flows_init(&host->flows, link_new(transport, LINK_CONTROLLER, &handlers, host));
    else
        on_closed(host, err);
}

struct host *host_open(const struct call *call, const struct address *address,
                       const struct host_handlers *handlers, void *context)
{
    struct host *host = xalloc(sizeof *host);
    *host =
        (struct host){ .address = address, .call = call, .handlers = handlers, .context = context };
    host->dial = dial_start(call, address, on_dialled, host);
    watch_init_timer(&host->deadline, on_deadline, host);
    if (call->options.connect_timeout_ms)
        watch_after(&host->deadline, call->options.connect_timeout_ms);
    return host;
}

void host_close(struct host *host)
{
    if (!host)
        return;
    link_free(host->flows.link);
    dial_free(host->dial);
    watch_clear(&host->deadline);
    arena_clear(&host->arena);
    free(host);
}
