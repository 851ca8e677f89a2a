#include "controller/lab/usage.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/table.h"
#include "base/units.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/plots.h"

#include <inttypes.h>
#include <stdlib.h>

extern const char embedded_usage_js[];

#define HOUR_MS UINT64_C(3600000)
#define DAY_MS (24 * HOUR_MS)
#define HOURLY_MAX_MS (7 * DAY_MS) /* a longer time is plotted by day */
#define PLOTTED_MAX_MS (3660 * DAY_MS)

struct use {
    const char *host, *device, *user;
    uint64_t start_ms;
    uint64_t jobs, busy_ms, device_ms, waited_ms, longest_wait_ms, reserved_ms;
};

struct uses {
    struct use *items;
    size_t count, capacity;
};

struct usage {
    struct uses uses;
    struct strings notices;
    uint64_t first_ms, now_ms, step_ms;
    size_t host_count; /* those with a ledger */
};

static int compare_uses(const void *left, const void *right)
{
    const struct use *a = left, *b = right;
    int order = strverscmp(a->host, b->host);
    order = order ? order : strverscmp(a->device, b->device);
    order = order ? order : strcmp(a->user, b->user);
    return order ? order : (a->start_ms > b->start_ms) - (a->start_ms < b->start_ms);
}

/* Sorts them, and makes one of those that are about the same. */
static void add_up(struct uses *uses)
{
    array_sort(uses, compare_uses);
    size_t count = 0;
    array_each(use, uses) {
        if (!count || compare_uses(&uses->items[count - 1], use) != 0) {
            uses->items[count++] = *use;
            continue;
        }
        struct use *sum = &uses->items[count - 1];
        sum->jobs += use->jobs;
        sum->busy_ms += use->busy_ms;
        sum->device_ms += use->device_ms;
        sum->waited_ms += use->waited_ms;
        sum->longest_wait_ms = LARGER(sum->longest_wait_ms, use->longest_wait_ms);
        sum->reserved_ms += use->reserved_ms;
    }
    uses->count = count;
}

static void take_ledger(struct usage *usage, const char *host, const Rrun__Ledger *ledger)
{
    usage->host_count++;
    for (size_t i = 0; i < ledger->n_rows; i++) {
        const Rrun__Usage *row = ledger->rows[i];
        /* A runner's clock may be wrong. Its rows then stand at an end of the plots. */
        uint64_t start_ms =
            LARGER(SMALLER(row->start_ms, usage->now_ms), usage->now_ms - PLOTTED_MAX_MS);
        usage->first_ms = SMALLER(usage->first_ms, start_ms);
        array_push(&usage->uses,
                   (struct use){ host, text_of(row->device), text_of(row->user), start_ms,
                                 row->jobs, row->busy_ms, row->device_ms, row->waited_ms,
                                 row->longest_wait_ms, row->reserved_ms });
    }
}

/* Gives whether the host answered without a ledger. */
static bool take_answer(struct usage *usage, const struct host_answer *answer)
{
    const Rrun__LabReply *reply = answer->reply;
    if (!reply) {
        strings_format(&usage->notices, "%s is missing here: %s", answer->name, answer->fault);
        return false;
    }
    if (reply->ledger)
        take_ledger(usage, answer->name, reply->ledger);
    const char *trouble = reply->ledger      ? text_of(reply->ledger->fault)
                          : reply->is_daemon ? "its agent is too old to keep a ledger; upgrade it "
                                               "with 'rrun install'"
                                             : "it runs no daemon, and so keeps no ledger; set one "
                                               "up with 'rrun install'";
    if (*trouble) {
        strings_format(&usage->notices, "%s: %s", answer->name, trouble);
        say("%s: %s", answer->name, trouble);
    }
    return !reply->ledger;
}

static json_t *use_event(const struct use *use)
{
    json_t *event = event_create("usage");
    event_set_text(event, "host", use->host);
    event_set_text(event, "device", use->device);
    event_set_text(event, "user", use->user);
    json_object_set_new(event, "jobs", json_integer((json_int_t)use->jobs));
    event_set_seconds(event, "busy_s", use->busy_ms);
    event_set_seconds(event, "device_s", use->device_ms);
    event_set_seconds(event, "waited_s", use->waited_ms);
    event_set_seconds(event, "longest_wait_s", use->longest_wait_ms);
    event_set_seconds(event, "reserved_s", use->reserved_ms);
    return event;
}

/* As an array, since a month of a large lab has many. usage.js names the places. */
static json_t *use_for_page(const struct use *use)
{
    return json_pack("[oooffffff]", event_value(use->host), event_value(use->device),
                     event_value(use->user), (double)use->start_ms / 1e3, (double)use->jobs,
                     (double)use->device_ms / 1e3, (double)use->waited_ms / 1e3,
                     (double)use->longest_wait_ms / 1e3, (double)use->reserved_ms / 1e3);
}

static void write_page(const struct survey *survey, const struct usage *usage, const char *summary,
                       struct answer *output)
{
    json_t *rows = json_array(), *devices = json_array();
    array_each(use, &usage->uses)
        json_array_append_new(rows, use_for_page(use));
    array_each(answer, &survey->answers) {
        const Rrun__LabReply *reply = answer->reply;
        for (size_t i = 0; reply && reply->ledger && i < reply->n_devices; i++) {
            const Rrun__Device *device = reply->devices[i]->device;
            json_array_append_new(devices,
                                  json_pack("[ooo]", event_value(answer->name),
                                            event_bytes(device->id), event_bytes(device->model)));
        }
    }
    json_auto_t *page = json_pack("{so so so}", "rows", rows, "devices", devices, "notices",
                                  event_strings(&usage->notices));
    event_set_seconds(page, "start", usage->first_ms);
    event_set_seconds(page, "end", usage->now_ms);
    event_set_seconds(page, "step", usage->step_ms);
    plots_write(&output->reports.html, summary, page, embedded_usage_js);
}

static struct quantity show_time(uint64_t ms)
{
    return ms ? units_show_time(ms) : (struct quantity){ "-" };
}

static void add_table(const struct uses *uses, bool has_places, struct buffer *out)
{
    struct table table = { 0 };
    table_row(&table, "USER", "JOBS", "BUSY", "HELD", "MEAN WAIT", "LONGEST WAIT", "RESERVED",
              has_places ? "ON" : "");
    array_each(use, uses) {
        auto_free char *jobs = xformat("%" PRIu64, use->jobs),
                       *place = xformat("%s%s%s", use->host, *use->device ? "/" : "", use->device);
        table_row(&table, use->user, jobs, show_time(use->busy_ms).text,
                  show_time(use->device_ms).text,
                  show_time(use->waited_ms / LARGER(use->jobs, 1)).text,
                  show_time(use->longest_wait_ms).text, show_time(use->reserved_ms).text, place);
    }
    auto_buffer struct buffer text = { 0 };
    table_finish(&table, &text);
    display_text(out, text.data, text.size);
    buffer_add_text(out, "\n");
}

static void add_tables(struct uses *uses, struct answer *output)
{
    array_each(use, uses)
        use->start_ms = 0;
    add_up(uses);
    size_t count = uses->count;
    if (count)
        add_table(uses, true, &output->text);
    array_each(use, uses) {
        output_event(output, use_event(use));
        use->host = use->device = "";
    }
    add_up(uses);
    if (uses->count < count)
        add_table(uses, false, &output->text);
}

static char *sum_up(const struct usage *usage, uint64_t span_ms)
{
    if (!usage->host_count)
        return xstrdup("No host has given its ledger.");
    if (!usage->uses.count)
        return xformat("Nobody used or reserved %s in the last %s.",
                       usage->host_count > 1 ? "these hosts" : "this host",
                       units_show_time(span_ms).text);
    return xformat("%s, from %s to %s.", units_show_count(usage->host_count, "host").text,
                   units_show_date(usage->first_ms).text, units_show_date(usage->now_ms).text);
}

int usage_show(const struct survey *survey, struct answer *output)
{
    struct usage usage = { .now_ms = clock_wall_ms() };
    usage.first_ms = usage.now_ms;
    bool lacks_ledger = false;
    array_each(answer, &survey->answers)
        lacks_ledger |= take_answer(&usage, answer);
    auto_free char *summary = sum_up(&usage, survey->request.usage_ms);

    usage.step_ms = usage.now_ms - usage.first_ms > HOURLY_MAX_MS + HOUR_MS ? DAY_MS : HOUR_MS;
    array_each(use, &usage.uses)
        use->start_ms -= use->start_ms % usage.step_ms;
    add_up(&usage.uses);
    if (output->reports.html.name)
        write_page(survey, &usage, summary, output);
    add_tables(&usage.uses, output);
    display_line(&output->text, "%s", summary);
    answer_flush(output);
    free(usage.uses.items);
    strings_clear(&usage.notices);
    int status = survey_report_trouble(survey);
    return lacks_ledger ? LARGER(status, EXIT_DECLINED) : status;
}
