#include "controller/lab/host_view.h"
#include "base/table.h"
#include "proto/levels.h"

static int gravity(const Rrun__Outage *outage)
{
    return !outage                                           ? 0
           : outage->kind == RRUN__OUTAGE__KIND__RESERVED    ? 1
           : outage->kind == RRUN__OUTAGE__KIND__QUARANTINED ? 3
                                                             : 2;
}

const Rrun__Outage *host_view_outage(const Rrun__LabReply *reply, const char *device)
{
    const Rrun__Outage *gravest = NULL;
    for (size_t i = 0; i < reply->n_outages; i++) {
        const Rrun__Outage *outage = reply->outages[i];
        if ((!outage->device.len || string_is(text_of(outage->device), device)) &&
            gravity(outage) > gravity(gravest))
            gravest = outage;
    }
    return gravest;
}

/* A whole host that takes no tests is "drained", whatever the cause. */
static const char *state_name(const Rrun__Outage *outage)
{
    static const char *const names[] = { "ready", "reserved", "drained", "quarantined" };
    return names[outage && !outage->device.len ? SMALLER(gravity(outage), 2) : gravity(outage)];
}

static void add_state(json_t *event, const Rrun__Outage *outage)
{
    static const Rrun__Outage none = RRUN__OUTAGE__INIT;
    json_object_set_new(event, "state", json_string(state_name(outage)));
    outage = outage ? outage : &none;
    bool is_stopping = outage->kind == RRUN__OUTAGE__KIND__STOPPING;
    json_object_set_new(event, "reason", event_bytes(is_stopping ? outage->text : outage->reason));
    json_object_set_new(event, "by", event_bytes(outage->user));
    json_object_set_new(event, "until",
                        outage->until_ms ? json_integer((json_int_t)(outage->until_ms / 1000))
                                         : json_null());
}

static json_t *device_event(const struct host_answer *answer, const Rrun__DeviceStatus *status)
{
    const Rrun__Device *device = status->device;
    json_t *features = event_list(device->features, device->n_features);
    for (size_t i = 0; i < answer->hello->n_features; i++)
        if (!message_list_has(device, features, text_of(answer->hello->features[i])))
            json_array_append_new(features, event_bytes(answer->hello->features[i]));
    json_t *event =
        json_pack("{so so so so sI sI sb}", "id", event_bytes(device->id), "model",
                  event_bytes(device->model), "driver", event_bytes(device->driver), "features",
                  features, "shares", (json_int_t)device->shares, "shares_used",
                  (json_int_t)status->shares_used, "checking", status->checking);
    json_object_set_new(event, "memory_bytes",
                        device->memory_bytes ? json_integer((json_int_t)device->memory_bytes)
                                             : json_null());
    add_state(event, host_view_outage(answer->reply, text_of(device->id)));
    return event;
}

json_t *host_view_event(const struct host_answer *answer)
{
    const Rrun__Hello *hello = answer->hello;
    const Rrun__LabReply *reply = answer->reply;
    json_t *devices = json_array(),
           *event = json_pack("{ss so}", "event", "host", "host", event_string(answer->name));
    if (!reply) {
        json_object_update_new(event, json_pack("{ss so sn so}", "state", "unreachable", "reason",
                                                event_string(answer->fault), "isolation", "devices",
                                                devices));
        return event;
    }
    add_state(event, host_view_outage(reply, ""));
    for (size_t i = 0; i < reply->n_devices; i++)
        json_array_append_new(devices, device_event(answer, reply->devices[i]));
    json_t *users = json_array();
    for (size_t i = 0; i < reply->n_users; i++)
        json_array_append_new(users,
                              json_pack("{so sI sI}", "user", event_bytes(reply->users[i]->name),
                                        "running", (json_int_t)reply->users[i]->running, "waiting",
                                        (json_int_t)reply->users[i]->waiting));
    json_object_set_new(event, "architecture", event_bytes(hello->architecture));
    json_object_update_new(
        event, json_pack("{ss so so sb sI sI so so so so so so}", "isolation",
                         hello->isolation_fault.len ? "unavailable" : "full", "name",
                         event_bytes(hello->name), "version", event_bytes(hello->version), "daemon",
                         reply->is_daemon, "slots", (json_int_t)reply->slots, "slots_used",
                         (json_int_t)reply->slots_used, "features",
                         event_list(hello->features, hello->n_features), "driver",
                         event_bytes(hello->driver), "devices", devices, "users", users, "warnings",
                         event_list(reply->warnings, reply->n_warnings), "refusal",
                         event_bytes(reply->refusal)));
    return event;
}

static void add_note(struct buffer *notes, const char *text)
{
    buffer_format(notes, "%s%.*s", notes->size && *text ? "; " : "", (int)strcspn(text, "\n"),
                  text);
}

static void note_outages(const Rrun__LabReply *reply, const char *device, struct buffer *notes)
{
    for (size_t i = 0; i < reply->n_outages; i++) {
        const char *text = text_of(reply->outages[i]->text), *subject_end = strstr(text, " is ");
        if (string_is(text_of(reply->outages[i]->device), device))
            add_note(notes, subject_end ? subject_end + strlen(" is ") : text);
    }
}

static void note_features(const ProtobufCBinaryData *features, size_t count, struct buffer *notes)
{
    auto_strings struct strings words = { 0 };
    bytes_list_to_strings(features, count, &words);
    auto_free char *list = strings_join(&words, " ");
    add_note(notes, list);
}

static void note_sandbox(const struct host_answer *answer, struct buffer *notes)
{
    const struct link_settings *host = &answer->address->settings;
    auto_free char *own = xformat("sandbox %s", level_name((Rrun__Isolation)host->level));
    if (host->has_own_level && host->level != RRUN__ISOLATION__FULL)
        add_note(notes, own);
    else if (answer->hello->isolation_fault.len)
        add_note(notes, "no full sandbox, see 'rrun doctor'");
}

static void add_device_row(const struct host_answer *answer, const Rrun__DeviceStatus *status,
                           bool verbose, struct table *table)
{
    const Rrun__Device *device = status->device;
    const char *id = text_of(device->id);
    auto_buffer struct buffer notes = { 0 };
    note_outages(answer->reply, id, &notes);
    add_note(&notes, status->checking ? "being checked" : "");
    if (verbose)
        note_features(device->features, device->n_features, &notes);
    auto_free char *name = xformat("  %s", id),
                   *busy = xformat("%u/%u", status->shares_used, device->shares);
    table_row(table, name, state_name(host_view_outage(answer->reply, id)), busy,
              text_of(device->model), text_of(device->driver), buffer_text(&notes));
}

static void add_host_rows(const struct host_answer *answer, bool verbose, struct table *table)
{
    const Rrun__Hello *hello = answer->hello;
    const Rrun__LabReply *reply = answer->reply;
    auto_buffer struct buffer notes = { 0 };
    if (!reply) {
        add_note(&notes, answer->fault);
        table_row(table, answer->name, "unreachable", "", "", "", buffer_text(&notes));
        return;
    }
    note_outages(reply, "", &notes);
    note_sandbox(answer, &notes);
    for (size_t i = 0; i < reply->n_users; i++) {
        const Rrun__UserStatus *user = reply->users[i];
        auto_free char *text = xformat("%s: %u running, %u waiting", text_of(user->name),
                                       user->running, user->waiting);
        add_note(&notes, text);
    }
    auto_free char *agent =
        xformat("agent %s on %s", text_of(hello->version), text_of(hello->architecture));
    add_note(&notes, verbose ? agent : "");
    if (verbose)
        note_features(hello->features, hello->n_features, &notes);
    auto_free char *busy = xformat("%u/%u", reply->slots_used, reply->slots);
    table_row(table, answer->name, state_name(host_view_outage(reply, "")), busy,
              text_of(hello->driver_name), text_of(hello->driver), buffer_text(&notes));
    for (size_t i = 0; i < reply->n_devices; i++)
        add_device_row(answer, reply->devices[i], verbose, table);
}

void host_view_table(const struct survey *survey, bool verbose, struct buffer *out)
{
    struct table table = { 0 };
    table_row(&table, "HOST", "STATE", "BUSY", "MODEL", "DRIVER", "NOTES");
    array_each(answer, &survey->answers)
        add_host_rows(answer, verbose, &table);
    table_finish(&table, out);
}
