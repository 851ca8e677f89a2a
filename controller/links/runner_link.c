#include "controller/links/runner_link.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "controller/links/dial.h"
#include "controller/links/keeper/keeper.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    KEEPER_TRIES_MAX = 3,
    LOGIN_TRIES_MAX = 8,
    LOGIN_PAUSE_MS = 50,
};

static void say_notes(const struct runner_link *host, const char *notes, size_t size)
{
    if (host->address->settings.verbose && size)
        say("%s: %.*s", host->address->name, (int)size, notes);
}

static int on_hello(struct runner_link *host, const struct frame *frame, struct error *err)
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
    greeting.silence_ms = (uint32_t)SMALLER(host->address->settings.link_timeout_ms, UINT32_MAX);
    runner_link_send(host, 0, &greeting);
    link_set_silence(host->flows.link, greeting.silence_ms);
    watch_stop(&host->deadline);
    if (host->dial) {
        host->notes = dial_take_said(host->dial);
        say_notes(host, host->notes, strlen(host->notes));
    }
    host->hello = hello;
    host->handlers->on_ready(host->context);
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct runner_link *host = context;
    if (!host->dial && frame->type == KEEPER_FRAME) {
        say_notes(host, frame->payload, frame->size);
        return 0;
    }
    if (!host->hello)
        return on_hello(host, frame, err);
    if (host->handlers->on_room)
        return host->handlers->on_frame(host->context, frame, err);
    if (flows_want(frame))
        return flows_on_frame(&host->flows, frame, err);
    /* A later Hello is for a keeper's later callers. */
    return frame->type == RRUN__FRAME__HELLO ? 0
                                             : host->handlers->on_frame(host->context, frame, err);
}

static void on_room(void *context)
{
    struct runner_link *host = context;
    if (host->handlers->on_room)
        host->handlers->on_room(host->context);
    else
        flows_on_room(&host->flows);
}

static void hang_up(struct runner_link *host)
{
    watch_stop(&host->deadline);
    link_free(host->flows.link);
    host->flows.link = NULL;
    dial_free(host->dial);
    host->dial = NULL;
}

/* Gives true if it is the keeper that has gone or hangs. What an agent does arrives as
 * a Goodbye. */
static bool blame_keeper(const struct runner_link *host, struct error *err)
{
    if (err->code == ETIMEDOUT)
        keeper_give_up(host->address, host->keeper_fd);
    else if (err->code != EPIPE)
        return false;
    error_format(err, 0, "the keeper of the connection %s",
                 err->code == EPIPE ? "has ended" : "does not answer");
    return true;
}

static void on_closed(void *context, const struct error *cause)
{
    struct runner_link *host = context;
    struct error err = *cause;
    watch_stop(&host->deadline);
    if (host->dial)
        dial_explain(host->dial, host->hello != NULL, &err);
    bool tries_again =
        host->dial ? strstr(err.text, SSH_TURNED_AWAY) && host->login_tries < LOGIN_TRIES_MAX
                   : blame_keeper(host, &err);
    if (host->hello || !tries_again) {
        host->handlers->on_lost(host->context, &err);
        return;
    }
    /* Callers that were turned away together should not come back together. */
    uint64_t pause_ms = (uint64_t)LOGIN_PAUSE_MS * host->login_tries * host->login_tries;
    hang_up(host);
    watch_after(&host->begin, pause_ms ? pause_ms / 2 + clock_us() % pause_ms : 0);
}

static void on_deadline(void *context)
{
    struct runner_link *host = context;
    uint64_t now_ms = clock_ms(), timeout_ms = host->address->settings.connect_timeout_ms;
    if (now_ms < dial_excused_until_ms(host->dial)) {
        watch_after(&host->deadline, timeout_ms);
        return;
    }
    struct error err;
    error_format(&err, 0, "no answer within %s", units_show_time(timeout_ms).text);
    err.code = ETIMEDOUT;
    dial_explain(host->dial, false, &err);
    hang_up(host);
    host->handlers->on_lost(host->context, &err);
}

static void start_link(struct runner_link *host, struct transport *transport)
{
    static const struct link_handlers handlers = { on_frame, on_room, on_closed };
    flows_init(&host->flows, link_new(transport, LINK_CONTROLLER, &handlers, host));
}

static void on_dialled(void *context, struct transport *transport, const struct error *err)
{
    if (transport)
        start_link(context, transport);
    else
        on_closed(context, err);
}

/* The keeper watches the time that connecting takes, and the caller only watches the keeper. */
static bool join_keeper(struct runner_link *host)
{
    const struct link_settings *settings = &host->address->settings;
    if (!keeper_is_wanted(host->address) || host->keeper_tries++ >= KEEPER_TRIES_MAX)
        return false;
    struct error err;
    if ((host->keeper_fd = keeper_connect(host->address, &err)) < 0) {
        if (settings->verbose)
            say("%s: the connection will not be kept: %s", host->address->name, err.text);
        return false;
    }
    start_link(host, transport_from_fds(host->keeper_fd, host->keeper_fd));
    link_set_silence(host->flows.link, settings->link_timeout_ms);
    link_send_frame(host->flows.link,
                    &(struct frame){ .type = KEEPER_FRAME,
                                     .id = (uint32_t)SMALLER(settings->keep_ms, UINT32_MAX) });
    return true;
}

static void begin(void *context)
{
    struct runner_link *host = context;
    if (join_keeper(host))
        return;
    host->login_tries++;
    host->dial = dial_start(host->address, on_dialled, host);
    if (host->address->settings.connect_timeout_ms)
        watch_after(&host->deadline, host->address->settings.connect_timeout_ms);
}

struct runner_link *runner_link_open(const struct address *address,
                                     const struct runner_link_handlers *handlers, void *context)
{
    struct runner_link *host = xalloc(sizeof *host);
    *host = (struct runner_link){ .address = address, .handlers = handlers, .context = context };
    watch_init_timer(&host->deadline, on_deadline, host);
    watch_init_timer(&host->begin, begin, host);
    watch_soon(&host->begin);
    return host;
}

void runner_link_close(struct runner_link *host)
{
    if (!host)
        return;
    hang_up(host);
    watch_clear(&host->deadline);
    watch_clear(&host->begin);
    arena_clear(&host->arena);
    free(host->notes);
    free(host);
}
