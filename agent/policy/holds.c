#include "agent/policy/holds.h"

#include "base/ini.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define HOLDS_FORMAT "1"

static const char *const kind_names[] = { [RRUN__OUTAGE__KIND__DRAINED] = "drained",
                                          [RRUN__OUTAGE__KIND__RESERVED] = "reserved",
                                          [RRUN__OUTAGE__KIND__QUARANTINED] = "quarantined",
                                          [RRUN__OUTAGE__KIND__STOPPING] = "shutting down" };

struct hold *holds_find(const struct holds *holds, Rrun__Outage__Kind kind, int device)
{
    array_each(hold, &holds->list)
        if (hold->kind == kind && hold->device == device)
            return hold;
    return NULL;
}

/* A user's name or a reason must stay one line, in the file and in every controller's output. */
static char *one_line(const char *text)
{
    auto_buffer struct buffer line = { 0 };
    text_escape(&line, text ? text : "", text ? strlen(text) : 0);
    return xstrdup(buffer_text(&line));
}

void holds_put(struct holds *holds, struct hold hold, const char *user, const char *reason)
{
    hold.user = one_line(user);
    hold.reason = one_line(reason);
    holds_lift(holds, hold.kind, hold.device);
    array_push(&holds->list, hold);
}

static void remove_hold(struct holds *holds, struct hold *hold)
{
    free(hold->user);
    free(hold->reason);
    holds->list.count--;
    memmove(hold, hold + 1, (size_t)(holds->list.items + holds->list.count - hold) * sizeof *hold);
}

bool holds_lift(struct holds *holds, Rrun__Outage__Kind kind, int device)
{
    struct hold *hold = holds_find(holds, kind, device);
    if (hold)
        remove_hold(holds, hold);
    return hold != NULL;
}

uint64_t holds_expire(struct holds *holds, uint64_t now_ms)
{
    uint64_t next_ms = 0;
    for (size_t i = holds->list.count; i--;) {
        struct hold *hold = &holds->list.items[i];
        if (hold->until_ms && hold->until_ms <= now_ms)
            remove_hold(holds, hold);
        else if (hold->until_ms && (!next_ms || hold->until_ms < next_ms))
            next_ms = hold->until_ms;
    }
    return next_ms;
}

void holds_clear(struct holds *holds)
{
    array_each(hold, &holds->list) {
        free(hold->user);
        free(hold->reason);
    }
    free(holds->list.items);
    *holds = (struct holds){ holds->devices };
}

bool hold_binds(const struct hold *hold, const char *user)
{
    return hold->kind != RRUN__OUTAGE__KIND__RESERVED || !string_is(hold->user, user);
}

void hold_describe(const struct holds *holds, const struct hold *hold, struct buffer *out)
{
    buffer_format(out, "%s is %s",
                  hold->device == WHOLE_HOST ? "the host"
                                             : holds->devices->list.items[hold->device].id,
                  kind_names[hold->kind]);
    if (*hold->user)
        buffer_format(out, " by %s", hold->user);
    if (hold->until_ms)
        buffer_format(out, " until %s", units_show_date(hold->until_ms).text);
    if (*hold->reason)
        buffer_format(out, ": %s", hold->reason);
}

static bool is_in_the_way(const struct hold *hold, const char *user, const struct claim *claim)
{
    return hold_binds(hold, user) &&
           (hold->device < 0 ||
            (claim->gpus && device_set_has(claim->allowed, (size_t)hold->device)));
}

bool holds_admit(const struct holds *holds, const char *user, const struct claim *claim,
                 device_set *ret_closed, struct error *why)
{
    bool host_is_open = true;
    device_set closed = 0;
    array_each(hold, &holds->list) {
        if (!is_in_the_way(hold, user, claim))
            continue;
        if (hold->device < 0)
            host_is_open = false;
        else
            closed |= device_set_of((size_t)hold->device);
    }
    *ret_closed = closed;
    struct claim left = { .gpus = claim->gpus, .allowed = claim->allowed & ~closed };
    if (host_is_open && slots_can_ever_grant(&left))
        return true;
    auto_buffer struct buffer text = { 0 };
    array_each(hold, &holds->list) {
        if (is_in_the_way(hold, user, claim)) {
            buffer_add_text(&text, text.size ? "; " : "");
            hold_describe(holds, hold, &text);
        }
    }
    error_format(why, 0, "%s", buffer_text(&text));
    return false;
}

/* Whether it has a card's name, but leaves some part of that card free. */
static bool is_partial(const struct holds *holds, const struct hold *hold)
{
    device_set covered =
        hold->device < 0 ? 0 : devices_covered_by(holds->devices, (size_t)hold->device);
    for (int i = 0; i < DEVICES_MAX; i++) {
        const struct hold *other = holds_find(holds, hold->kind, i);
        if (device_set_has(covered, (size_t)i) && (!other || other->transient))
            return true;
    }
    return false;
}

void holds_format(const struct holds *holds, const char *boot_id, struct buffer *out)
{
    size_t count = 0;
    array_each(hold, &holds->list)
        count += !hold->transient;
    buffer_format(out, "[holds]\nformat = " HOLDS_FORMAT "\ncount = %zu\nboot = %s\n", count,
                  boot_id);
    /* In the head, since the first release refuses unknown keys elsewhere. */
    array_each(hold, &holds->list)
        if (!hold->transient && is_partial(holds, hold))
            buffer_format(out, "partly = %s %s\n", kind_names[hold->kind],
                          holds->devices->list.items[hold->device].id);
    array_each(hold, &holds->list) {
        if (hold->transient)
            continue;
        buffer_format(out, "\n[%s]\ndevice = %s\nuser = %s\nuntil = %" PRIu64 "\nreason = %s\n",
                      kind_names[hold->kind],
                      hold->device == WHOLE_HOST ? "" : holds->devices->list.items[hold->device].id,
                      hold->user, hold->until_ms, hold->reason);
    }
}

struct stored_hold {
    Rrun__Outage__Kind kind;
    char *device, *user, *reason;
    int64_t until_ms;
};

static const struct setting stored_settings[] = {
    { "device", 0, SETTING_TEXT, offsetof(struct stored_hold, device) },
    { "user", 0, SETTING_TEXT, offsetof(struct stored_hold, user) },
    { "reason", 0, SETTING_TEXT, offsetof(struct stored_hold, reason) },
    { "until", 0, SETTING_NUMBER, offsetof(struct stored_hold, until_ms), .most = INT64_MAX },
    { 0 },
};

struct holds_reader {
    ARRAY(struct stored_hold) stored;
    struct strings partial;
    const char *boot_id;
    bool has_format, has_boot, same_boot;
    int64_t count; /* 0 also in a file that does not say */
};

static int on_head_line(void *context, const struct ini_line *line, struct error *err)
{
    struct holds_reader *reader = context;
    if (string_is(line->key, "format") && !string_is(line->value, HOLDS_FORMAT))
        return error_set(err, 0, "this is format %s, from a newer rrun-agent", line->value);
    reader->has_format |= string_is(line->key, "format");
    reader->has_boot |= string_is(line->key, "boot");
    if (string_is(line->key, "partly"))
        strings_add(&reader->partial, line->value);
    if (string_is(line->key, "boot"))
        reader->same_boot = string_is(line->value, reader->boot_id);
    return string_is(line->key, "count")
               ? units_parse_integer(line->value, 0, INT64_MAX, &reader->count, err)
               : 0;
}

static bool is_whole(const struct holds_reader *reader)
{
    array_each(stored, &reader->stored)
        if (!stored->device || !stored->user || !stored->reason)
            return false;
    return reader->has_format && reader->has_boot && (int64_t)reader->stored.count >= reader->count;
}

static int on_hold_line(void *context, const struct ini_line *line, struct error *err)
{
    struct holds_reader *reader = context;
    if (line->key)
        return settings_apply_key(stored_settings, &reader->stored.items[reader->stored.count - 1],
                                  line->key, line->value, err);
    for (size_t kind = 0; kind < COUNT_OF(kind_names); kind++)
        if (string_is(line->section, kind_names[kind]))
            array_push(&reader->stored, (struct stored_hold){ (Rrun__Outage__Kind)kind });
    return 0;
}

/* A hold on a card covers all of its parts, also if it was split after the hold was stored. */
static void restore(struct holds *holds, struct hold hold, const struct stored_hold *stored,
                    const struct strings *partial)
{
    holds_put(holds, hold, stored->user, stored->reason);
    if (hold.device < 0)
        return;
    auto_free char *name = xformat("%s %s", kind_names[hold.kind], stored->device);
    device_set covered = strings_contain(partial, name)
                             ? 0
                             : devices_covered_by(holds->devices, (size_t)hold.device);
    for (hold.device = 0; hold.device < DEVICES_MAX; hold.device++)
        if (device_set_has(covered, (size_t)hold.device) &&
            !holds_find(holds, hold.kind, hold.device))
            holds_put(holds, hold, stored->user, stored->reason);
}

int holds_load(struct holds *holds, const char *path, const char *boot_id, struct error *err)
{
    static const struct ini_section sections[] = { { "holds", false, on_head_line },
                                                   { "drained", false, on_hold_line },
                                                   { "reserved", false, on_hold_line },
                                                   { "quarantined", false, on_hold_line },
                                                   { 0 } };
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return 0;
    struct holds_reader reader = { .boot_id = boot_id };
    int result = ini_read(path, sections, &reader, err);
    /* A power cut can also leave zeros, which the reader takes for a wrong encoding. */
    if (result == 0 ? !is_whole(&reader) : err->code == EILSEQ)
        result = error_set(err, 0, "%s is damaged: it is empty, cut short or not text", path);
    array_each(stored, &reader.stored) {
        bool of_host = !stored->device || !*stored->device;
        struct hold hold = { stored->kind,
                             of_host ? WHOLE_HOST : devices_find(holds->devices, stored->device),
                             .until_ms = (uint64_t)stored->until_ms };
        if ((of_host || hold.device >= 0) &&
            (reader.same_boot || hold.kind != RRUN__OUTAGE__KIND__QUARANTINED))
            restore(holds, hold, stored, &reader.partial);
        settings_clear(stored_settings, stored);
    }
    free(reader.stored.items);
    strings_clear(&reader.partial);
    return result < 0 ? error_hint(err, "remove the file to forget all drains and reservations")
                      : 0;
}
