#include "controller/dispatch/runner.h"

#include "base/clock.h"
#include "base/log.h"

#include <stdlib.h>

enum {
    FIRST_PAUSE_MS = 250,
    PAUSE_MAX_MS = 2000,
    /* A login is dearer than a handshake, and failed ones can get the caller banned. */
    LOGIN_PAUSE_MAX_MS = 8000,
    RESTART_WAIT_MS = 10000,
};

struct runner {
    const struct runner_setup *setup;
    const struct address *address;
    struct runner_link *link;
    bool has_compared_drivers;
    struct jobs *jobs; /* from the Hello until the link is lost */
    bool tried, resting, warned;
    struct standing standing;
    struct arena arena;
    char *down_reason, *service_reason, *ban_reason, *fault_reason;
    uint64_t absent_since_ms, failing_since_ms;
    unsigned failed_dials, faults_in_row;
    struct watch redial, rest;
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

static void notice(const struct runner *runner, const char *text)
{
    runner->setup->on_notice(runner->setup->context, text);
}

static void on_standing_changed(struct runner *runner)
{
    runner->standing.generation++;
    runner->setup->on_changed(runner->setup->context);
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
        notice(runner, reason);
    replace_text(&runner->service_reason, reason);
    for (size_t i = 0; availability && !runner->warned && i < availability->n_warnings; i++)
        if (!runner->setup->pool->quiet)
            say("warning: %s: %s", standing->name, text_of(availability->warnings[i]));
    runner->warned |= availability && availability->n_warnings;
    runner->absent_since_ms = clock_ms();
    on_standing_changed(runner);
}

static void on_room(void *context)
{
    const struct runner *runner = context;
    runner->setup->on_room(runner->setup->context, runner->standing.index);
}

static void on_ready(void *context)
{
    struct runner *runner = context;
    const struct address *address = runner->address;
    /* Outcomes and sites point into the Hello long after its connection is gone. */
    const Rrun__Hello *hello = message_copy(&runner->link->hello->base, &runner->arena);
    runner->standing.sites = sites_from_hello(address->name, address->text, hello, &runner->arena);
    const struct file_layer *driver = runner->setup->driver;
    if (driver)
        sites_assume_driver(&runner->standing.sites, driver->version ? driver->version : "",
                            driver->title ? driver->title : "", &runner->arena);
    runner->jobs =
        jobs_new(runner->link, &runner->standing, runner->setup->workspace, on_room, runner);
    auto_free char *news = xformat("%s is back", address->name);
    if (runner->tried)
        notice(runner, news);
    runner->tried = true;
    runner->failed_dials = 0;
    replace_text(&runner->down_reason, NULL);
    take_availability(runner, hello->availability);
}

static int on_frame(void *context, const struct frame *frame, struct error *err)
{
    struct runner *runner = context;
    /* The runner is now busy starting the job, and rrun is idle. */
    if (frame->type == RRUN__FRAME__PROGRESS && !runner->has_compared_drivers) {
        runner->has_compared_drivers = true;
        unused_driver_warn(runner->setup->workspace, &runner->setup->installed,
                           runner->address->name, runner->link->hello);
    }
    if (frame->type == RRUN__FRAME__PROGRESS && jobs_have_probes(runner->jobs))
        runner->setup->on_choosing(runner->setup->context);
    if (frame->type != RRUN__FRAME__AVAILABILITY)
        return jobs_on_frame(runner->jobs, frame, err);
    auto_arena struct arena arena = { 0 };
    const Rrun__Availability *availability = frame_unpack(frame, &arena, err);
    if (availability)
        take_availability(runner, availability);
    return availability ? 0 : -1;
}

static void hang_up(struct runner *runner)
{
    /* The owners of the jobs must find the runner gone when they hear of it. */
    struct jobs *jobs = runner->jobs;
    runner->jobs = NULL;
    jobs_free(jobs, runner->down_reason);
    runner_link_close(runner->link);
    runner->link = NULL;
}

static void on_lost(void *context, const struct error *err)
{
    struct runner *runner = context;
    if (runner->jobs || !runner->tried) {
        free(runner->down_reason);
        runner->down_reason = xformat(runner->jobs ? "lost %s: %s" : "cannot reach %s: %s",
                                      runner->address->name, err->text);
        runner->absent_since_ms = clock_ms();
        notice(runner, runner->down_reason);
    }
    runner->tried = runner->standing.host_unavailable = true;
    on_standing_changed(runner);
    hang_up(runner);
    uint64_t most_ms = runner->address->kind == ADDRESS_SSH ? LOGIN_PAUSE_MAX_MS : PAUSE_MAX_MS;
    if (!runner->setup->policy->skips_absent_runners || runner->standing.sites.host)
        watch_after(&runner->redial, pause_ms(runner->failed_dials++, most_ms));
}

static void dial(void *context)
{
    static const struct runner_link_handlers handlers = { on_ready, on_frame, on_lost };
    struct runner *runner = context;
    runner->link = runner_link_open(runner->address, &handlers, runner);
}

static void on_rested(void *context)
{
    struct runner *runner = context;
    runner->resting = false;
    runner->setup->on_changed(runner->setup->context);
}

struct runner *runner_new(const struct address *address, size_t index,
                          const struct runner_setup *setup)
{
    struct runner *runner = xalloc(sizeof *runner);
    *runner =
        (struct runner){ .setup = setup,
                         .address = address,
                         .standing = { .name = address->name, .index = index, .generation = 1 } };
    watch_init_timer(&runner->redial, dial, runner);
    watch_init_timer(&runner->rest, on_rested, runner);
    dial(runner);
    return runner;
}

void runner_free(struct runner *runner)
{
    hang_up(runner);
    watch_clear(&runner->redial);
    watch_clear(&runner->rest);
    free(runner->down_reason);
    free(runner->service_reason);
    free(runner->ban_reason);
    free(runner->fault_reason);
    arena_clear(&runner->arena);
    free(runner);
}

const struct standing *runner_standing(const struct runner *runner)
{
    return &runner->standing;
}

bool runner_was_tried(const struct runner *runner)
{
    return runner->tried;
}

struct jobs *runner_jobs(const struct runner *runner)
{
    return runner->jobs;
}

bool runner_takes_jobs(const struct runner *runner)
{
    return runner->jobs && !runner->resting;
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

uint64_t runner_hope_ends_ms(const struct runner *runner, enum fit_kind kind, bool any_answered)
{
    uint64_t wait_ms = runner->setup->pool->wait_for_hosts_ms;
    if (kind < FIT_LATER)
        return 0;
    if (!runner->tried || (kind == FIT_NOW && runner->faults_in_row < 2))
        return UINT64_MAX;
    if (kind == FIT_NOW)
        return runner->failing_since_ms + wait_ms;
    if (runner->setup->policy->skips_absent_runners)
        return !runner->jobs && runner->standing.sites.host
                   ? runner->absent_since_ms + RESTART_WAIT_MS
                   : 0;
    return any_answered ? runner->absent_since_ms + wait_ms : 0;
}

bool runners_any_answered(const struct runners *runners)
{
    array_each(runner, runners)
        if ((*runner)->standing.sites.host)
            return true;
    return false;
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

void runner_ban(struct runner *runner, const struct site *site, const char *reason)
{
    struct standing *standing = &runner->standing;
    standing->host_banned |= !site->device;
    standing->banned |= sites_find(&standing->sites, site->device);
    free(runner->ban_reason);
    runner->ban_reason = xformat("%s: %s", site->host, reason);
    on_standing_changed(runner);
    if (runner->jobs)
        jobs_recall_banned(runner->jobs);
}

void runner_tell(const struct runner *runner, void *message)
{
    if (runner->jobs)
        runner_link_send(runner->link, 0, message);
}
