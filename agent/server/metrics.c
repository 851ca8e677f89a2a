#include "agent/server/metrics.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    REQUEST_MAX_BYTES = 8192
};

struct page {
    struct buffer text;
    const char *family;
};

static void add_family(struct page *page, const char *name, const char *help)
{
    page->family = name;
    buffer_format(&page->text, "# HELP rrun_%s %s.\n# TYPE rrun_%s %s\n", name, help, name,
                  string_ends_with(name, "_total") ? "counter" : "gauge");
}

static void add_label(struct buffer *out, const char *name, const char *value)
{
    auto_buffer struct buffer valid = { 0 };
    text_escape(&valid, value, strlen(value));
    buffer_format(out, "%s=\"", name);
    for (const char *at = buffer_text(&valid); *at; at++)
        buffer_format(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    buffer_add_text(out, "\"");
}

/* `labels` are names and values in turn, and end with NULL. */
static void add_sample(struct page *page, double value, const char *const *labels)
{
    buffer_format(&page->text, "rrun_%s", page->family);
    for (const char *const *label = labels; *label; label += 2) {
        buffer_add_text(&page->text, label == labels ? "{" : ",");
        add_label(&page->text, label[0], label[1] ? label[1] : "");
    }
    buffer_format(&page->text, "%s %.15g\n", *labels ? "}" : "", value);
}
#define SAMPLE(page, value, ...)                                                                   \
    add_sample(page, (double)(value), (const char *[]){ __VA_ARGS__, NULL })

static void add_lone(struct page *page, const char *name, const char *help, uint64_t value)
{
    add_family(page, name, help);
    SAMPLE(page, value, NULL);
}

static void add_endings(struct page *page, const uint64_t *counts)
{
    add_family(page, "jobs_ended_total", "Jobs that ran, by how they ended");
    SAMPLE(page, counts[ENDING_PASSED], "outcome", "passed");
    SAMPLE(page, counts[ENDING_SKIPPED], "outcome", "skipped");
    SAMPLE(page, counts[ENDING_FAILED] + counts[ENDING_CRASHED], "outcome", "failed");
    SAMPLE(page, counts[ENDING_TIMED_OUT], "outcome", "timeout");
    SAMPLE(page, counts[ENDING_OUT_OF_MEMORY], "outcome", "oom");
    SAMPLE(page, counts[ENDING_NO_VERDICT], "outcome", "error");
}

static void add_host(struct page *page, const struct runner *runner, uint64_t refused_count)
{
    add_family(page, "build_info", "The agent's version");
    SAMPLE(page, 1, "version", RRUN_VERSION);
    add_lone(page, "slots", "Tests that can run at once", runner->queue->slots.total);
    add_lone(page, "slots_used", "Slots that are taken", runner->queue->slots.used);
    add_lone(page, "connections_refused_total", "Failed TLS handshakes", refused_count);
    add_lone(page, "certificate_expiry_timestamp_seconds", "When the runner's certificate expires",
             (uint64_t)certificate_expiry(tls_own_certificate(trust_tls(runner->trust))));
}

static void add_outages(struct page *page, const struct runner *runner)
{
    static const char *const kinds[] = { [RRUN__OUTAGE__KIND__DRAINED] = "drained",
                                         [RRUN__OUTAGE__KIND__RESERVED] = "reserved",
                                         [RRUN__OUTAGE__KIND__QUARANTINED] = "quarantined" };
    const struct holds *holds = &runner->policy->outages.holds;
    add_family(page, "host_outage", "Whether the whole host is out of service in that way");
    for (unsigned kind = RRUN__OUTAGE__KIND__DRAINED; kind < COUNT_OF(kinds); kind++)
        SAMPLE(page, holds_find(holds, kind, WHOLE_HOST) != NULL, "kind", kinds[kind]);
    add_family(page, "device_outage", "Whether the device is out of service in that way");
    for (size_t i = 0; i < runner->devices->list.count; i++)
        for (unsigned kind = RRUN__OUTAGE__KIND__DRAINED; kind < COUNT_OF(kinds); kind++)
            SAMPLE(page, holds_find(holds, kind, (int)i) != NULL, "device",
                   runner->devices->list.items[i].id, "kind", kinds[kind]);
}

static void add_devices(struct page *page, const struct runner *runner)
{
    const struct device *devices = runner->devices->list.items;
    const struct device_health *health = runner->policy->health.devices;
    size_t count = runner->devices->list.count;
    add_family(page, "device_info", "The device's model and driver version");
    for (size_t i = 0; i < count; i++)
        SAMPLE(page, 1, "device", devices[i].id, "model", devices[i].model, "driver",
               installed_last(runner->drivers)->of_device[i]);
    add_family(page, "device_shares", "Tests that the device can run at once");
    for (size_t i = 0; i < count; i++)
        SAMPLE(page, devices[i].shares, "device", devices[i].id);
    add_family(page, "device_shares_used", "Shares that are taken");
    for (size_t i = 0; i < count; i++)
        SAMPLE(page, runner->queue->slots.shares_used[i], "device", devices[i].id);
    add_family(page, "device_hangs_total", "Timeouts on the device, and hangs in the kernel log");
    for (size_t i = 0; i < count; i++)
        SAMPLE(page, health[i].hang_count, "device", devices[i].id);
    add_family(page, "device_quarantines_total", "Times that the device was quarantined");
    for (size_t i = 0; i < count; i++)
        SAMPLE(page, health[i].quarantine_count, "device", devices[i].id);
}

static void add_users(struct page *page, const struct runner *runner)
{
    const struct account *first = runner->policy->accounts.by_name, *each;
    add_family(page, "user_jobs", "The user's jobs just now");
    for (each = first; each; each = each->hh.next) {
        SAMPLE(page, tickets_count_of_user(&runner->queue->running, &each->user), "user",
               each->user.name, "state", "running");
        SAMPLE(page, tickets_count_of_user(&runner->queue->waiting, &each->user), "user",
               each->user.name, "state", "waiting");
    }
    add_family(page, "user_jobs_ended_total", "The user's jobs that ran");
    for (each = first; each; each = each->hh.next)
        SAMPLE(page, each->job_count, "user", each->user.name);
    add_family(page, "user_busy_seconds_total", "How long those jobs held a slot");
    for (each = first; each; each = each->hh.next)
        SAMPLE(page, (double)each->busy_ms / 1000, "user", each->user.name);
}

struct exchange {
    struct buffer request, response;
};

static void answer(const struct connections *connections, struct exchange *exchange)
{
    const struct runner *runner = connections->runner;
    const char *rest = string_after(exchange->request.data, "GET /metrics");
    bool found = rest && (*rest == ' ' || *rest == '?');
    struct page page = { 0 };
    if (found) {
        add_host(&page, runner, connections->refused_count);
        add_endings(&page, runner->policy->ending_counts);
        add_outages(&page, runner);
        add_devices(&page, runner);
        add_users(&page, runner);
    } else {
        buffer_add_text(&page.text, "Only GET /metrics is served.\n");
    }
    buffer_format(&exchange->response,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                  found ? "200 OK" : "404 Not Found", page.text.size, page.text.data);
    buffer_clear(&page.text);
}

/* Each gives false once the visit is over. */
static bool read_request(struct visitor *visitor, struct exchange *exchange)
{
    struct buffer *request = &exchange->request;
    ssize_t got = read(visitor->fd, buffer_reserve(request, REQUEST_MAX_BYTES), REQUEST_MAX_BYTES);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    buffer_commit(request, (size_t)got);
    if (!strstr(request->data, "\r\n\r\n") && !strstr(request->data, "\n\n"))
        return request->size < REQUEST_MAX_BYTES;
    answer(visitor->listener->context, exchange);
    watch_stop(&visitor->readable);
    watch_start(&visitor->writable);
    return true;
}

static bool write_response(struct visitor *visitor, struct buffer *response)
{
    ssize_t written = write(visitor->fd, response->data, response->size);
    if (written < 0)
        return errno == EAGAIN;
    buffer_consume(response, (size_t)written);
    return response->size != 0;
}

static void on_turn(struct visitor *visitor)
{
    if (!visitor->state)
        visitor->state = xalloc(sizeof(struct exchange));
    struct exchange *exchange = visitor->state;
    if (exchange->response.size ? !write_response(visitor, &exchange->response)
                                : !read_request(visitor, exchange))
        visitor_free(visitor);
}

static void on_leave(struct visitor *visitor)
{
    struct exchange *exchange = visitor->state;
    buffer_clear(&exchange->request);
    buffer_clear(&exchange->response);
    free(exchange);
}

struct listener *metrics_listen(struct connections *connections, struct error *err)
{
    static const struct listener_handlers handlers = { on_turn, on_leave };
    struct listener *listener =
        listener_on_port(connections->runner->config->metrics, -1, &handlers, connections, err);
    if (!listener)
        error_prepend(err, "--metrics");
    return listener;
}
