#include "controller/results/logbook.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "base/words.h"
#include "base/work.h"
#include "controller/results/evidence/render.h"
#include "controller/results/store/event.h"
#include "controller/results/store/mask.h"
#include "controller/results/store/rawlog.h"
#include "proto/ending.h"
#include "proto/levels.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    QUICK_TO_REMOVE_BYTES = 1024 * 1024,
    USUAL_FINGERPRINT_BYTES = 2000
};

static const char *const stream_names[] = { "stdout", "stderr" };

struct logbook {
    const struct log_rules *rules;
    char *stem, *folder;                        /* NULL if nothing can be stored */
    struct rawlog logs[COUNT_OF(stream_names)]; /* no path until there is output */
    struct buffer unmasked[COUNT_OF(stream_names)];
    int log_error;
    bool has_work;
    json_t *event;
    struct buffer fingerprint;
};

struct logbook *logbook_new(char *stem, const struct log_rules *rules)
{
    struct logbook *logbook = xalloc(sizeof *logbook);
    logbook->stem = stem;
    logbook->rules = rules;
    return logbook;
}

static void store(struct logbook *logbook, size_t stream, const void *data, size_t size)
{
    struct rawlog *log = &logbook->logs[stream];
    if (!size || !logbook->stem)
        return;
    if (!log->path && rawlog_open(log, xformat("%s.%s", logbook->stem, stream_names[stream]),
                                  logbook->rules->limit_bytes) < 0)
        logbook->log_error = errno;
    if (rawlog_write(log, data, size) < 0)
        logbook->log_error = errno;
}

static void store_masked(struct logbook *logbook, size_t stream, bool is_end)
{
    auto_buffer struct buffer masked = { 0 };
    mask_move(&logbook->rules->secret_values, &logbook->unmasked[stream], is_end, &masked);
    store(logbook, stream, masked.data, masked.size);
    if (!logbook->unmasked[stream].size)
        buffer_clear(&logbook->unmasked[stream]);
}

void logbook_write(struct logbook *logbook, enum log_stream stream, const void *data, size_t size)
{
    if (!logbook->rules->secret_values.count) {
        store(logbook, stream, data, size);
        return;
    }
    buffer_add(&logbook->unmasked[stream], data, size);
    store_masked(logbook, stream, false);
}

void logbook_mask_quote(const struct logbook *logbook, char *text, size_t size)
{
    if (*text && logbook->rules->secret_values.count)
        mask_cut_text(&logbook->rules->secret_values, text, size);
}

static void on_gap(void *context, uint64_t size_bytes)
{
    rawlog_skip(context, size_bytes);
}

struct flow_excerpt logbook_excerpt(struct logbook *logbook, enum log_stream stream)
{
    /* The part of a secret that a gap leaves would not be masked. */
    if (logbook->rules->secret_values.count || !logbook->stem)
        return (struct flow_excerpt){ 0 };
    uint64_t limit_bytes = logbook->rules->limit_bytes, head_bytes = rawlog_head_bytes(limit_bytes);
    return (struct flow_excerpt){ head_bytes, limit_bytes - head_bytes, NULL, on_gap,
                                  &logbook->logs[stream] };
}

const char *logbook_folder(struct logbook *logbook)
{
    if (!logbook->folder && logbook->stem)
        logbook->folder = xformat("%s.files", logbook->stem);
    return logbook->folder;
}

static void close_logs(void *context)
{
    struct logbook *logbook = context;
    for (size_t i = 0; i < COUNT_OF(stream_names); i++)
        if (logbook->logs[i].path && rawlog_close(&logbook->logs[i]) < 0)
            logbook->log_error = errno;
}

static void end_logs(struct logbook *logbook)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        if (logbook->unmasked[i].size)
            store_masked(logbook, i, true);
        logbook->has_work |= rawlog_dropped_bytes(&logbook->logs[i]) > 0;
    }
    if (logbook->has_work)
        work_submit(logbook->rules->workers, close_logs, NULL, logbook);
    else
        close_logs(logbook);
}

static void add_logs(const struct logbook *logbook, const Rrun__Exit *exit, json_t *event)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        const struct rawlog *log = &logbook->logs[i];
        event_set_text(event, stream_names[i], log->total_bytes ? log->path : NULL);
        if (rawlog_dropped_bytes(log)) {
            auto_free char *key = xformat("%s_dropped_bytes", stream_names[i]);
            json_object_set_new(event, key, json_integer((json_int_t)rawlog_dropped_bytes(log)));
        }
    }
    bool wrote_nothing = exit && exit->files && !exit->files->wrote;
    if (logbook->folder && !wrote_nothing && access(logbook->folder, F_OK) == 0)
        event_set_text(event, "files", logbook->folder);
}

static void add_if_any(json_t *event, const char *key, const char *text)
{
    if (text && *text)
        event_set_text(event, key, text);
}

static void add_device(const struct logbook_end *end, json_t *event)
{
    event_set_text(event, "host", end->host);
    event_set_text(event, "device", end->device);
    if (!end->hello)
        return;
    const char *model = text_of(end->hello->driver_name), *driver = text_of(end->hello->driver);
    for (size_t i = 0; end->device && i < end->hello->n_devices; i++) {
        const Rrun__Device *device = end->hello->devices[i];
        const char *rest = string_after(end->device, text_of(device->id));
        if (rest && (!*rest || *rest == ',')) {
            model = text_of(device->model);
            driver = text_of(device->driver);
        }
    }
    const Rrun__Evidence *evidence = end->exit ? end->exit->evidence : NULL;
    if (evidence && evidence->driver) {
        model = end->device ? model : text_of(evidence->driver->name);
        driver = text_of(evidence->driver->version);
        add_if_any(event, "driver_from", text_of(evidence->driver->origin));
    }
    add_if_any(event, "model", model);
    add_if_any(event, "driver", driver);
}

static void add_times(const struct logbook_end *end, json_t *event)
{
    uint64_t duration_us = end->duration_us;
    if (!duration_us && end->exit && !end->in_batch)
        duration_us = end->exit->duration_us;
    uint64_t ago_ms = end->started_ms ? clock_ms() - end->started_ms : duration_us / 1000;
    event_set_seconds(event, "started", clock_wall_ms() - ago_ms);
    json_object_set_new(event, "duration_s", json_real((double)duration_us / 1e6));
}

static void add_wait_status(const Rrun__Exit *exit, json_t *event)
{
    struct ending ending = ending_of(exit);
    bool killed_by_rrun = ending.kind == ENDING_TIMED_OUT || ending.kind == ENDING_OUT_OF_MEMORY;
    if (ending.kind == ENDING_NO_VERDICT || (killed_by_rrun && ending.code == 0))
        return;
    if (ending.code < 0)
        event_set_text(event, "signal", signal_name_of(ending.signal).text);
    else
        json_object_set_new(event, "exit_code", json_integer(ending.code));
}

static void add_evidence(const struct logbook_end *end, json_t *event)
{
    auto_buffer struct buffer evidence = { 0 };
    evidence_render(end->exit, end->device, RECOVERED_SHOW, &evidence);
    add_if_any(event, "evidence", evidence.data);
    add_if_any(event, "core", evidence_core_path(end->exit->evidence));
    /* A test that passed may have had a child die on purpose. */
    auto_free char *signature = end->status == STATUS_PASS ? NULL : evidence_signature(end->exit);
    add_if_any(event, "crash", signature);
}

static void add_level(const Rrun__Exit *exit, json_t *event)
{
    if (!exit || exit->isolation == RRUN__ISOLATION__FULL)
        return;
    auto_strings struct strings gaps = { 0 };
    message_get_list(exit, unenforced, &gaps);
    event_set_text(event, "sandbox", level_name(exit->isolation));
    if (gaps.count)
        json_object_set_new(event, "unenforced", event_strings(&gaps));
}

static void add_notes(const struct logbook_end *end, json_t *event)
{
    auto_strings struct strings notes = { 0 };
    if (end->notes)
        strings_add_all(&notes, end->notes);
    else if (end->exit && !end->in_batch)
        message_get_list(end->exit, notes, &notes);
    if (end->exit && end->status != STATUS_PASS)
        message_get_list(end->exit, hints, &notes);
    if (end->exit && end->exit->warm_cache.len && status_is_failure(end->status))
        strings_add(&notes, "it was warm; with --jit-cache=no it compiles its kernels afresh");
    if (notes.count)
        json_object_set_new(event, "notes", event_strings(&notes));
}

static char *add_arguments(const char *repro, const struct strings *arguments)
{
    if (!arguments || !arguments->count)
        return xstrdup(repro);
    auto_buffer struct buffer words = { 0 }, line = { 0 };
    array_each(word, arguments) {
        buffer_add_text(&words, " ");
        words_quote(&words, *word);
    }
    text_escape_string(&line, words.data);
    return xformat("%s --%s", repro, line.data);
}

void logbook_end(struct logbook *logbook, const struct logbook_end *end)
{
    end_logs(logbook);
    json_t *event = logbook->event = json_object();
    logbook_revise(logbook, end->status, end->reason);
    add_device(end, event);
    add_times(end, event);
    const Rrun__GpuMemory *memory = end->exit ? end->exit->gpu_memory : NULL;
    if (memory && memory->is_measured)
        json_object_set_new(event, "gpu_memory_bytes",
                            json_integer((json_int_t)SMALLER(memory->peak_bytes, INT64_MAX)));
    if (end->exit && !end->in_batch) {
        add_wait_status(end->exit, event);
        add_evidence(end, event);
    }
    add_logs(logbook, end->exit, event);
    add_level(end->exit, event);
    add_notes(end, event);
    if (end->exit && end->exit->warm_cache.len)
        json_object_set_new(event, "warm", json_true());
    event_set_text(event, "job", end->job);
    const char *address = end->address ? end->address : end->host;
    auto_free char *repro = address ? evidence_repro_line(end->exit, address, end->job) : NULL;
    auto_free char *whole = repro ? add_arguments(repro, end->repro_arguments) : NULL;
    event_set_text(event, "repro", whole);

    buffer_reserve(&logbook->fingerprint, USUAL_FINGERPRINT_BYTES);
    evidence_render_fingerprint(end->hello ? end->hello->fingerprint : NULL, end->exit, end->device,
                                &logbook->fingerprint);
}

void logbook_revise(struct logbook *logbook, enum status status, const char *reason)
{
    event_set_text(logbook->event, "status", status_name(status));
    event_set_text(logbook->event, "reason", reason);
}

const json_t *logbook_fields(const struct logbook *logbook)
{
    return logbook->event;
}

const char *logbook_fingerprint(const struct logbook *logbook)
{
    return logbook->fingerprint.size ? logbook->fingerprint.data : NULL;
}

int logbook_error(const struct logbook *logbook)
{
    return logbook->log_error;
}

static void logbook_free(void *context)
{
    struct logbook *logbook = context;
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        free(logbook->logs[i].path);
        buffer_clear(&logbook->unmasked[i]);
    }
    json_decref(logbook->event);
    free(logbook->stem);
    free(logbook->folder);
    buffer_clear(&logbook->fingerprint);
    free(logbook);
}

json_t *logbook_close(struct logbook *logbook)
{
    json_t *event = json_incref(logbook->event);
    if (logbook->log_error) {
        if (!json_object_get(event, "notes"))
            json_object_set_new(event, "notes", json_array());
        json_array_append_new(
            json_object_get(event, "notes"),
            json_sprintf("its output could not all be stored: %s", strerror(logbook->log_error)));
    }
    logbook_free(logbook);
    return event;
}

static void remove_files(void *context)
{
    struct logbook *logbook = context;
    for (size_t i = 0; i < COUNT_OF(stream_names); i++)
        if (logbook->logs[i].path)
            rawlog_remove(&logbook->logs[i]);
    if (logbook->folder)
        (void)folder_remove(AT_FDCWD, logbook->folder);
}

void logbook_discard(struct logbook *logbook)
{
    if (!logbook)
        return;
    if (logbook->folder && access(logbook->folder, F_OK) < 0) {
        free(logbook->folder);
        logbook->folder = NULL;
    }
    uint64_t bytes = logbook->logs[LOG_STDOUT].total_bytes + logbook->logs[LOG_STDERR].total_bytes;
    if (logbook->has_work || logbook->folder || bytes > QUICK_TO_REMOVE_BYTES) {
        work_submit(logbook->rules->workers, remove_files, logbook_free, logbook);
    } else {
        remove_files(logbook);
        logbook_free(logbook);
    }
}
