#include "controller/results/store/notes.h"

#include "base/text.h"

#include <stdlib.h>

enum {
    CAUSE_MAX_BYTES = 300
};

#define WHOLE_MAX 1e15

/* The test, the job, the cause and the crash follow it, as fields. */
struct packed_note {
    int64_t started_ms, duration_ms, gpu_bytes;
    uint32_t setting;
    uint8_t status;
    bool passed, passed_later;
};

static int64_t whole(double number)
{
    return number > 0 && number < WHOLE_MAX ? (int64_t)number : 0;
}

static int64_t gpu_bytes_of(const json_t *attempt)
{
    const json_t *bytes = json_object_get(attempt, "gpu_memory_bytes");
    return json_is_number(bytes) ? LARGER(whole(json_number_value(bytes)), 1) : 0;
}

static bool is_a_pass(enum status status)
{
    return status == STATUS_PASS || status == STATUS_XPASS || status == STATUS_FLAKY;
}

static uint32_t setting_of(struct attempt_notes *notes, const json_t *result, const json_t *attempt)
{
    static const char *const keys[] = { "host", "device", "model", "driver" };
    struct buffer setting = { 0 };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        buffer_add_field(&setting, event_text(attempt, keys[i]));
    const json_t *vary = json_object_get(result, "vary");
    if (json_object_size(vary))
        event_dump(vary, &setting);
    array_each(known, &notes->settings) {
        if (known->size == setting.size && memcmp(known->data, setting.data, setting.size) == 0) {
            buffer_clear(&setting);
            return (uint32_t)(known - notes->settings.items);
        }
    }
    array_push(&notes->settings, setting);
    return (uint32_t)notes->settings.count - 1;
}

static void add_start_of(struct buffer *out, const char *text)
{
    buffer_add(out, text, text_valid_size(text, strnlen(text, CAUSE_MAX_BYTES)));
    buffer_add_field(out, "");
}

void attempt_notes_add(struct attempt_notes *notes, const json_t *result)
{
    const json_t *attempt;
    for (size_t i = 0; (attempt = event_attempt(result, i)); i++) {
        enum status status = event_status(attempt);
        if (!status_ran(status))
            continue;
        struct packed_note note = {
            .started_ms = whole(event_number(attempt, "started") * 1e3),
            .duration_ms = (int64_t)event_duration_ms(attempt),
            .gpu_bytes = gpu_bytes_of(attempt),
            .setting = setting_of(notes, result, attempt),
            .status = (uint8_t)status,
            .passed = is_a_pass(status),
            .passed_later = !is_a_pass(status) && is_a_pass(event_status(result)),
        };
        buffer_add(&notes->packed, &note, sizeof note);
        buffer_add_field(&notes->packed, event_text(result, "test"));
        buffer_add_field(&notes->packed, event_text(attempt, "job"));
        auto_free char *cause = note.passed ? NULL : event_cause(attempt);
        add_start_of(&notes->packed, cause ? cause : "");
        add_start_of(&notes->packed, cause ? event_text(attempt, "crash") : "");
    }
}

static const char *take_field(const char **at)
{
    const char *field = *at;
    *at += strlen(field) + 1;
    return field;
}

bool attempt_notes_next(const struct attempt_notes *notes, size_t *at, struct attempt_note *ret)
{
    if (*at >= notes->packed.size)
        return false;
    struct packed_note note;
    memcpy(&note, notes->packed.data + *at, sizeof note);
    *ret = (struct attempt_note){ note.started_ms, note.duration_ms, note.gpu_bytes,
                                  note.status,     note.passed,      note.passed_later };
    const char *own = notes->packed.data + *at + sizeof note;
    ret->test = take_field(&own);
    ret->job = take_field(&own);
    ret->cause = take_field(&own);
    ret->crash = take_field(&own);
    *at = (size_t)(own - notes->packed.data);

    const char *shared = notes->settings.items[note.setting].data;
    ret->host = take_field(&shared);
    ret->device = take_field(&shared);
    ret->model = take_field(&shared);
    ret->driver = take_field(&shared);
    ret->vary = shared;
    return true;
}

void attempt_notes_clear(struct attempt_notes *notes)
{
    buffer_clear(&notes->packed);
    array_each(setting, &notes->settings)
        buffer_clear(setting);
    free(notes->settings.items);
}
