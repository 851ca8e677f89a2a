/* One host of the pool, through its losses and returns. */
#include "base/clock.h"
#include "base/log.h"
#include "controller/dispatch/state.h"

#include <stdlib.h>

/* A login is dearer than a handshake, and failed ones can get the caller banned. */
enum {
    FIRST_PAUSE_MS = 250,
    PAUSE_MAX_MS = 2000,
    LOGIN_PAUSE_MAX_MS = 8000,
    OTHERS_GRACE_MS = 300
};

static void replace_text(char **field, const char *text)
{
    char *copy = text ? xstrdup(text) : NULL;
    free(*field);
    *field = copy;
}

static uint64_t pause_ms(unsigned failures, uint64_t most_ms)
{
    return SMALLER((uint64_t)FIRST_PAUSE_MS << SMALLER(failures, 16), most_ms);
}

static void PRINTF(2, 3) notice(const struct runner *runner, const char *format, ...)
{
    const struct dispatch_settings *settings = &runner->dispatch->settings;
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    if (settings->on_notice)
        settings->on_notice(settings->context, text);
    else if (settings->single ? runner->dispatch->pool.verbose : !runner->dispatch->pool.quiet)
        say("%s", text);
}

void runner_on_standing_changed(struct runner *runner)
{
    runner->generation++;
    schedule_soon(runner->dispatch, NULL);
}

static void take_availability(struct runner *runner, const Rrun__Availability *availability)
{
    struct standing *standing = &runner->standing;
    standing->host_unavailable = false;
    standing->unavailable = 0;
    auto_strings struct strings texts = { 0 };
    for (size_t i = 0; availability && i < availability->n_outages; i++) {
        const Rrun__Outage *outage = availability->outages[i];
        standing->host_unavailable |= !outage->device.len;
        standing->unavailable |= sites_find(&standing->sites, text_of(outage->device));
        strings_format(&texts, "%s: %s", standing->name, text_of(outage->text));
    }
    auto_free char *reason = texts.count ? strings_join(&texts, "\n") : NULL;
    if (reason && !string_is(reason, runner->service_reason))
        notice(runner, "%s", reason);
    replace_text(&runner->service_reason, reason);
    for (size_t i = 0; availability && !runner->warned && i < availability->n_warnings; i++)
        if (!runner->dispatch->pool.quiet)
            say("warning: %s: %s", standing->name, text_of(availability->warnings[i]));
    runner->warned |= availability && availability->n_warnings;
    runner->absent_since_ms = clock_ms();
    runner_on_standing_changed(runner);
}

/* Outcomes and sites point into the Hello long after its connection is gone. */
static const Rrun__Hello *keep_hello(const Rrun__Hello *hello, struct arena *arena)
{
    auto_buffer struct buffer packed = { 0 };
    struct error ignored;
    message_pack((ProtobufCMessage *)&hello->base, &packed);
    return message_unpack(&rrun__hello__descriptor, packed.data, packed.size, arena, &ignored);
}

static void on_ready(void *context)
{
    struct runner *runner = context;
    struct dispatch *dispatch = runner->dispatch;
    const Rrun__Hello *hello = keep_hello(runner->host->hello, &dispatch->arena);

    runner->standing.sites =
        sites_from_hello(runner->address->name, runner->address->text, hello, &dispatch->arena);
    runner->supplier = supplier_new(planner_workspace(dispatch->planner), runner->host);
    if (runner->tried)
        notice(runner, "%s is back", runner->address->name);
    /* The first host to answer should not take all of a small suite. */
    if (!dispatch->any_answered)
        watch_after(&dispatch->start_anyway, OTHERS_GRACE_MS);
    runner->ready = runner->tried = dispatch->any_answered = true;
    runner->failed_dials = 0;
    replace_text(&runner->down_reason, NULL);
    take_availability(runner, hello->availability);
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct runner *runner = context;
    if (frame->type >= RRUN__FRAME__TREE && frame->type < RRUN__FRAME__START)
        return supplier_on_frame(runner->supplier, frame, err);
    if (frame->type != RRUN__FRAME__AVAILABILITY)
        return launch_on_frame(runner, frame, err);
    auto_arena struct arena arena = { 0 };
    const Rrun__Availability *availability = frame_unpack(frame, &arena, err);
    if (availability)
        take_availability(runner, availability);
    return availability ? 0 : -1;
}

static void hang_up(struct runner *runner)
{
    if (runner->supplier)
        supplier_free(runner->supplier);
    runner_link_close(runner->host);
    runner->supplier = NULL;
    runner->host = NULL;
}

static void on_lost(void *context, const struct error *err)
{
    struct runner *runner = context;
    const char *name = runner->address->name;
    bool is_news = runner->ready || !runner->tried;
    if (is_news) {
        auto_free char *reason =
            xformat(runner->ready ? "lost %s: %s" : "cannot reach %s: %s", name, err->text);
        replace_text(&runner->down_reason, reason);
        runner->absent_since_ms = clock_ms();
        notice(runner, "%s", reason);
    }
    runner->ready = false;
    runner->tried = runner->standing.host_unavailable = true;
    runner_on_standing_changed(runner);
    while (!TAILQ_EMPTY(&runner->launches)) {
        TAILQ_FIRST(&runner->launches)->host_was_lost = true;
        launch_abandon(TAILQ_FIRST(&runner->launches), runner->down_reason);
    }
    hang_up(runner);
    if (!runner->dispatch->settings.single || runner->standing.sites.host)
        watch_after(&runner->redial,
                    pause_ms(runner->failed_dials++, runner->address->kind == ADDRESS_SSH
                                                         ? LOGIN_PAUSE_MAX_MS
                                                         : PAUSE_MAX_MS));
}

static void dial(void *context)
{
    static const struct runner_link_handlers handlers = { on_ready, on_frame, on_lost };
    struct runner *runner = context;
    runner->host = runner_link_open(runner->address, &handlers, runner);
}

static void on_rested(void *context)
{
    struct runner *runner = context;
    runner->resting = false;
    schedule_soon(runner->dispatch, NULL);
}

bool runner_on_fault(struct runner *runner, const char *reason)
{
    replace_text(&runner->fault_reason, reason);
    if (!runner->faults_in_row)
        runner->failing_since_ms = clock_ms();
    else if (!runner->resting)
        watch_after(&runner->rest, pause_ms(runner->faults_in_row - 1, PAUSE_MAX_MS));
    runner->resting = runner->faults_in_row > 0;
    return runner->faults_in_row++ == 0;
}

void runner_on_success(struct runner *runner)
{
    runner->faults_in_row = 0;
    replace_text(&runner->fault_reason, NULL);
}

const char *runner_trouble(const struct runner *runner)
{
    const char *reasons[] = { runner->down_reason, runner->service_reason, runner->ban_reason,
                              runner->fault_reason };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (reasons[i])
            return reasons[i];
    return NULL;
}

void runner_open(struct runner *runner, struct dispatch *dispatch, const struct address *address)
{
    *runner = (struct runner){
        .dispatch = dispatch, .address = address, .standing.name = address->name, .generation = 1
    };
    TAILQ_INIT(&runner->launches);
    watch_init_timer(&runner->redial, dial, runner);
    watch_init_timer(&runner->rest, on_rested, runner);
    dial(runner);
}

void runner_close(struct runner *runner)
{
    while (!TAILQ_EMPTY(&runner->launches))
        launch_free(TAILQ_FIRST(&runner->launches));
    hang_up(runner);
    watch_clear(&runner->redial);
    watch_clear(&runner->rest);
    free(runner->down_reason);
    free(runner->service_reason);
    free(runner->ban_reason);
    free(runner->fault_reason);
}
