#include "agent/policy/audit.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "base/units.h"
#include "base/work.h"
#include "proto/message.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum {
    WRITE_AFTER_MS = 20,
    WAITING_MAX_BYTES = 4 * 1024 * 1024 /* past this, the loop waits for the log */
};

static struct {
    struct workers *lane; /* NULL unless it logs */
    struct watch timer;
    bool may_wait;                            /* of the line that is being said */
    pthread_mutex_t write_lock, waiting_lock; /* the first keeps the lines in order */
    struct buffer waiting;
} logger = { .write_lock = PTHREAD_MUTEX_INITIALIZER, .waiting_lock = PTHREAD_MUTEX_INITIALIZER };

static void write_waiting(void *context)
{
    (void)context;
    pthread_mutex_lock(&logger.write_lock);
    pthread_mutex_lock(&logger.waiting_lock);
    auto_buffer struct buffer lines = logger.waiting;
    logger.waiting = (struct buffer){ 0 };
    pthread_mutex_unlock(&logger.waiting_lock);
    (void)fd_write_all(STDERR_FILENO, lines.data, lines.size);
    pthread_mutex_unlock(&logger.write_lock);
}

void audit_flush(void)
{
    write_waiting(NULL);
}

static void on_timer(void *context)
{
    if (workers_are_idle(logger.lane))
        work_submit(logger.lane, write_waiting, NULL, context);
    else
        watch_after(&logger.timer, WRITE_AFTER_MS);
}

static void take_lines(void *context, struct buffer *lines)
{
    pthread_mutex_lock(&logger.waiting_lock);
    buffer_add(&logger.waiting, lines->data, lines->size);
    bool is_full = logger.waiting.size > WAITING_MAX_BYTES;
    pthread_mutex_unlock(&logger.waiting_lock);
    if (is_full || !logger.may_wait)
        write_waiting(context);
    else if (!logger.timer.armed)
        watch_after(&logger.timer, WRITE_AFTER_MS);
    logger.may_wait = false;
}

void audit_open(void)
{
    logger.lane = workers_new(1);
    watch_init_timer(&logger.timer, on_timer, NULL);
    /* Starts the thread before any test can use up the limit on processes. */
    watch_soon(&logger.timer);
    say_divert(take_lines, NULL);
}

void audit_close(void)
{
    if (!logger.lane)
        return;
    say_divert(NULL, NULL);
    workers_free(logger.lane);
    logger.lane = NULL;
    watch_clear(&logger.timer);
    audit_flush();
}

void audit(const char *format, ...)
{
    if (!logger.lane)
        return;
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    for (char *line_end = text; (line_end = strchr(line_end, '\n'));)
        *line_end = ' ';
    say("%s", text);
}

void audit_job_start(const char *job, const struct ticket *ticket, const struct devices *devices)
{
    if (!logger.lane)
        return;
    auto_strings struct strings ids = { 0 };
    devices_name(devices, ticket->claim.held, &ids);
    auto_free char *list = strings_join(&ids, ",");
    logger.may_wait = true;
    audit("job %s: %s runs %.200s%s%s", job, ticket->turn.user->name, ticket->name,
          ids.count ? " on " : "", list);
}

static char *describe_end(const Rrun__Exit *exit, bool was_ended)
{
    struct ending ending = ending_of(exit);
    if (ending_is_exit(ending))
        return xformat("exit code %d", ending.code);
    if (was_ended)
        return xstrdup("cancelled");
    if (ending.kind == ENDING_CRASHED)
        return xformat("killed by %s", signal_name_of(ending.signal).text);
    return xformat("%.200s", text_of(exit->reason));
}

void audit_job_end(const char *job, const struct ticket *ticket, const Rrun__Exit *exit,
                   bool was_ended)
{
    if (!logger.lane)
        return;
    auto_free char *end = describe_end(exit, was_ended);
    logger.may_wait = true;
    audit("job %s: %s's %.200s ended: %s (ran %s, waited %s)", job, ticket->turn.user->name,
          ticket->name, end, units_show_time(clock_ms() - ticket->state_since_ms).text,
          units_show_time(ticket->waited_ms).text);
}
