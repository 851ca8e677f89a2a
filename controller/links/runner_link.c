#include "controller/links/runner_link.h"

#include "base/clock.h"
#include "base/fd.h"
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

static void say_notes(const struct runner_link *link, const char *notes, size_t size)
{
    if (link->address->settings.verbose && size)
        say("%s: %.*s", link->address->name, (int)size, notes);
}

static int on_hello(struct runner_link *link, const struct frame *frame, struct error *err)
{
    if (frame->type != RRUN__FRAME__HELLO)
        return error_set(err, 0, "an agent must start with a Hello");
    const Rrun__Hello *hello = frame_unpack(frame, &link->arena, err);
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
    greeting.silence_ms = (uint32_t)SMALLER(link->address->settings.link_timeout_ms, UINT32_MAX);
    runner_link_send(link, 0, &greeting);
    if (!link->dial) /* a keeper does not wait for it */
        link_let_linger(link->flows.link);
    link_set_silence(link->flows.link, greeting.silence_ms);
    watch_stop(&link->deadline);
    if (link->dial) {
        link->notes = dial_take_said(link->dial);
        say_notes(link, link->notes, strlen(link->notes));
    }
    link->hello = hello;
    link->handlers->on_ready(link->context);
    return 0;
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct runner_link *link = context;
    if (!link->dial && frame->type == KEEPER_FRAME) {
        say_notes(link, frame->payload, frame->size);
        return 0;
    }
    if (!link->hello)
        return on_hello(link, frame, err);
    if (link->handlers->on_room)
        return link->handlers->on_frame(link->context, frame, err);
    if (flows_want(frame))
        return flows_on_frame(&link->flows, frame, err);
    /* A later Hello is for a keeper's later callers. */
    return frame->type == RRUN__FRAME__HELLO ? 0
                                             : link->handlers->on_frame(link->context, frame, err);
}

static void on_room(void *context)
{
    struct runner_link *link = context;
    if (link->handlers->on_room)
        link->handlers->on_room(link->context);
    else
        flows_on_room(&link->flows);
}

static void hang_up(struct runner_link *link)
{
    watch_stop(&link->deadline);
    link_free(link->flows.link);
    link->flows.link = NULL;
    dial_free(link->dial);
    link->dial = NULL;
}

/* Gives true if it is the keeper that has gone or hangs. What an agent does arrives as
 * a Goodbye. */
static bool blame_keeper(const struct runner_link *link, struct error *err)
{
    if (err->code == ETIMEDOUT)
        keeper_give_up(link->address, link->keeper_fd);
    else if (err->code != EPIPE)
        return false;
    error_format(err, 0, "the keeper of the connection %s",
                 err->code == EPIPE ? "has ended" : "does not answer");
    return true;
}

static void on_closed(void *context, const struct error *cause)
{
    struct runner_link *link = context;
    struct error err = *cause;
    watch_stop(&link->deadline);
    if (link->dial)
        dial_explain(link->dial, link->hello != NULL, &err);
    bool tries_again =
        link->dial ? strstr(err.text, SSH_TURNED_AWAY) && link->login_tries < LOGIN_TRIES_MAX
                   : blame_keeper(link, &err);
    if (link->hello || !tries_again) {
        link->handlers->on_lost(link->context, &err);
        return;
    }
    /* Callers that were turned away together should not come back together. */
    uint64_t pause_ms = (uint64_t)LOGIN_PAUSE_MS * link->login_tries * link->login_tries;
    hang_up(link);
    watch_after(&link->begin, pause_ms ? pause_ms / 2 + clock_us() % pause_ms : 0);
}

static void on_deadline(void *context)
{
    struct runner_link *link = context;
    uint64_t now_ms = clock_ms(), timeout_ms = link->address->settings.connect_timeout_ms;
    if (now_ms < dial_excused_until_ms(link->dial)) {
        watch_after(&link->deadline, timeout_ms);
        return;
    }
    struct error err;
    error_format(&err, 0, "no answer within %s", units_show_time(timeout_ms).text);
    err.code = ETIMEDOUT;
    dial_explain(link->dial, false, &err);
    hang_up(link);
    link->handlers->on_lost(link->context, &err);
}

static void start_link(struct runner_link *link, struct transport *transport)
{
    static const struct link_handlers handlers = { on_frame, on_room, on_closed };
    flows_init(&link->flows, link_new(transport, LINK_CONTROLLER, &handlers, link));
}

static void on_dialled(void *context, struct transport *transport, const struct error *err)
{
    if (transport)
        start_link(context, transport);
    else
        on_closed(context, err);
}

static void find_keeper(struct runner_link *link)
{
    struct error err;
    if (!keeper_is_wanted(link->address) || link->keeper_tries++ >= KEEPER_TRIES_MAX)
        return;
    link->found_fd = keeper_connect(link->address, &err);
    if (link->found_fd < 0 && link->address->settings.verbose)
        say("%s: the connection will not be kept: %s", link->address->name, err.text);
}

/* The keeper watches the time that connecting takes, and the caller only watches the keeper. */
static void join_keeper(struct runner_link *link)
{
    const struct link_settings *settings = &link->address->settings;
    link->keeper_fd = fd_take(&link->found_fd);
    start_link(link, transport_from_fds(link->keeper_fd, link->keeper_fd));
    link_set_silence(link->flows.link, settings->link_timeout_ms);
    link_send_frame(link->flows.link,
                    &(struct frame){ .type = KEEPER_FRAME,
                                     .id = (uint32_t)SMALLER(settings->keep_ms, UINT32_MAX) });
    link_let_linger(link->flows.link);
}

static void begin(void *context)
{
    struct runner_link *link = context;
    if (link->found_fd < 0)
        find_keeper(link);
    if (link->found_fd >= 0) {
        join_keeper(link);
        return;
    }
    link->login_tries++;
    link->dial = dial_start(link->address, on_dialled, link);
    if (link->address->settings.connect_timeout_ms)
        watch_after(&link->deadline, link->address->settings.connect_timeout_ms);
}

struct runner_link *runner_link_open(const struct address *address,
                                     const struct runner_link_handlers *handlers, void *context)
{
    struct runner_link *link = xalloc(sizeof *link);
    *link = (struct runner_link){ .address = address, .handlers = handlers, .context = context };
    /* A keeper that is there already answers while the caller still looks at its files. */
    link->found_fd = address->settings.is_launcher ? keeper_find(address) : -1;
    watch_init_timer(&link->deadline, on_deadline, link);
    watch_init_timer(&link->begin, begin, link);
    watch_soon(&link->begin);
    return link;
}

void runner_link_close(struct runner_link *link)
{
    if (!link)
        return;
    hang_up(link);
    fd_close(&link->found_fd);
    watch_clear(&link->deadline);
    watch_clear(&link->begin);
    arena_clear(&link->arena);
    free(link->notes);
    free(link);
}
