#include "controller/results/attempt.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/process.h"
#include "controller/results/evidence/render.h"
#include "controller/results/store/mask.h"
#include "controller/results/store/rawlog.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const stream_names[] = { "stdout", "stderr" };

struct attempt {
    const struct log_rules *rules;
    char *stem, *folder;                        /* NULL if nothing can be stored */
    struct rawlog logs[COUNT_OF(stream_names)]; /* no path until there is output */
    struct buffer unmasked[COUNT_OF(stream_names)];
    int log_error;
    json_t *record;
    char *fingerprint;
};

struct attempt *attempt_new(struct journal *journal, const char *test,
                            const struct log_rules *rules)
{
    struct attempt *attempt = xalloc(sizeof *attempt);
    auto_free char *name = mask_text(&rules->secret_values, test);
    attempt->stem = journal_log_stem(journal, name);
    attempt->rules = rules;
    return attempt;
}

static void store(struct attempt *attempt, size_t stream, const void *data, size_t size)
{
    struct rawlog *log = &attempt->logs[stream];
    if (!size || !attempt->stem)
        return;
    if (!log->path && rawlog_open(log, xformat("%s.%s", attempt->stem, stream_names[stream]),
                                  attempt->rules->limit_bytes) < 0)
        attempt->log_error = errno;
    if (rawlog_write(log, data, size) < 0)
        attempt->log_error = errno;
}

static void store_masked(struct attempt *attempt, size_t stream, bool is_end)
{
    auto_buffer struct buffer masked = { 0 };
    mask_move(&attempt->rules->secret_values, &attempt->unmasked[stream], is_end, &masked);
    store(attempt, stream, masked.data, masked.size);
    if (!attempt->unmasked[stream].size)
        buffer_clear(&attempt->unmasked[stream]);
}

void attempt_write(struct attempt *attempt, enum attempt_stream stream, const void *data,
                   size_t size)
{
    if (!attempt->rules->secret_values.count) {
        store(attempt, stream, data, size);
        return;
    }
    buffer_add(&attempt->unmasked[stream], data, size);
    store_masked(attempt, stream, false);
}

const char *attempt_folder(struct attempt *attempt)
{
    if (!attempt->folder && attempt->stem)
        attempt->folder = xformat("%s.files", attempt->stem);
    return attempt->folder;
}

static void close_logs(struct attempt *attempt)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        if (attempt->unmasked[i].size)
            store_masked(attempt, i, true);
        if (attempt->logs[i].path && rawlog_close(&attempt->logs[i]) < 0)
            attempt->log_error = errno;
    }
}

static void record_logs(const struct attempt *attempt, json_t *record)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        const struct rawlog *log = &attempt->logs[i];
        record_set(record, stream_names[i], log->total_bytes ? log->path : NULL);
        if (rawlog_dropped_bytes(log)) {
            auto_free char *key = xformat("%s_dropped_bytes", stream_names[i]);
            json_object_set_new(record, key, json_integer((json_int_t)rawlog_dropped_bytes(log)));
        }
    }
    if (attempt->folder && access(attempt->folder, F_OK) == 0)
        record_set(record, "files", attempt->folder);
}

static void record_if_any(json_t *record, const char *key, const char *text)
{
    if (text && *text)
        record_set(record, key, text);
}

static void record_device(const struct attempt_end *end, json_t *record)
{
    record_set(record, "host", end->host);
    record_set(record, "device", end->device);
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
    record_if_any(record, "model", model);
    record_if_any(record, "driver", driver);
}

static void record_times(const struct attempt_end *end, json_t *record)
{
    uint64_t duration_us = end->duration_us;
    if (!duration_us && end->exit && !end->in_batch)
        duration_us = end->exit->duration_us;
    uint64_t ago_ms = end->started_ms ? clock_ms() - end->started_ms : duration_us / 1000;
    record_set_seconds(record, "started", clock_wall_ms() - ago_ms);
    json_object_set_new(record, "duration_s", json_real((double)duration_us / 1e6));
}

static void record_wait_status(const Rrun__Exit *exit, json_t *record)
{
    int status = (int)exit->wait_status;
    bool killed_by_rrun = exit->outcome == RRUN__EXIT__OUTCOME__TIMEOUT ||
                          exit->outcome == RRUN__EXIT__OUTCOME__OUT_OF_MEMORY;
    if (exit->outcome != RRUN__EXIT__OUTCOME__ENDED && !(killed_by_rrun && status))
        return;
    if (WIFSIGNALED(status))
        record_set(record, "signal", signal_name_of(WTERMSIG(status)).text);
    else
        json_object_set_new(record, "exit_code", json_integer(WEXITSTATUS(status)));
}

static void record_evidence(const struct attempt_end *end, json_t *record)
{
    auto_buffer struct buffer evidence = { 0 };
    evidence_render(end->exit, end->device, RECOVERED_SHOW, &evidence);
    record_if_any(record, "evidence", evidence.data);
    /* A test that passed may have had a child die on purpose. */
    auto_free char *signature = end->status == STATUS_PASS ? NULL : evidence_signature(end->exit);
    record_if_any(record, "crash", signature);
}

static void record_notes(const struct attempt *attempt, const struct attempt_end *end,
                         json_t *record)
{
    auto_strings struct strings notes = { 0 };
    if (end->notes)
        strings_add_all(&notes, end->notes);
    else if (end->exit && !end->in_batch)
        message_get_list(end->exit, notes, &notes);
    if (attempt->log_error)
        strings_format(&notes, "its output could not all be stored: %s",
                       strerror(attempt->log_error));
    if (notes.count)
        json_object_set_new(record, "notes", record_strings(&notes));
}

void attempt_end(struct attempt *attempt, const struct attempt_end *end)
{
    close_logs(attempt);
    json_t *record = attempt->record = json_object();
    attempt_revise(attempt, end->status, end->reason);
    record_device(end, record);
    record_times(end, record);
    if (end->exit && !end->in_batch) {
        record_wait_status(end->exit, record);
        record_evidence(end, record);
    }
    record_logs(attempt, record);
    record_notes(attempt, end, record);
    record_set(record, "job", end->job);
    const char *address = end->address ? end->address : end->host;
    auto_free char *repro = address ? evidence_repro_line(end->exit, address, end->job) : NULL;
    record_set(record, "repro", repro);

    auto_buffer struct buffer fingerprint = { 0 };
    evidence_render_fingerprint(end->hello ? end->hello->fingerprint : NULL, end->exit, end->device,
                                &fingerprint);
    attempt->fingerprint = fingerprint.size ? xstrdup(fingerprint.data) : NULL;
}

void attempt_revise(struct attempt *attempt, enum status status, const char *reason)
{
    record_set(attempt->record, "status", status_name(status));
    record_set(attempt->record, "reason", reason);
}

json_t *attempt_record(const struct attempt *attempt)
{
    return attempt->record;
}

const char *attempt_fingerprint(const struct attempt *attempt)
{
    return attempt->fingerprint;
}

int attempt_log_error(const struct attempt *attempt)
{
    return attempt->log_error;
}

void attempt_discard(struct attempt *attempt)
{
    if (!attempt)
        return;
    close_logs(attempt);
    for (size_t i = 0; i < COUNT_OF(stream_names); i++)
        if (attempt->logs[i].path)
            (void)unlink(attempt->logs[i].path);
    if (attempt->folder)
        (void)folder_remove(AT_FDCWD, attempt->folder);
    attempt_free(attempt);
}

void attempt_free(struct attempt *attempt)
{
    for (size_t i = 0; i < COUNT_OF(stream_names); i++)
        free(attempt->logs[i].path);
    json_decref(attempt->record);
    free(attempt->stem);
    free(attempt->folder);
    free(attempt->fingerprint);
    free(attempt);
}
