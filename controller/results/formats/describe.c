#include "controller/results/formats/describe.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "controller/results/formats/display.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BRIEF_CAUSE_MAX_BYTES = 200,
    LINE_SEARCH_BYTES = 256 /* how far a cut moves to fall between lines */
};

struct status_label describe_status(enum status status)
{
    struct status_label label = { "" };
    const char *name = status_name(status);
    for (size_t i = 0; name[i]; i++)
        label.text[i] = (char)toupper(name[i]);
    return label;
}

static void read_part(int fd, size_t offset, size_t size, struct buffer *out)
{
    ssize_t got = pread(fd, buffer_reserve(out, size), size, (off_t)offset);
    buffer_commit(out, (size_t)LARGER(got, 0));
}

/* What went wrong is mostly at the end, so that gets three quarters. */
static void add_ends(int fd, size_t size, size_t max_bytes, size_t dropped_bytes,
                     struct buffer *out)
{
    auto_buffer struct buffer head = { 0 }, tail = { 0 };
    size_t tail_bytes = max_bytes - max_bytes / 4;
    read_part(fd, 0, max_bytes / 4, &head);
    read_part(fd, size - tail_bytes, tail_bytes, &tail);
    const char *cut = memrchr(head.data, '\n', head.size);
    if (cut && head.data + head.size - cut < LINE_SEARCH_BYTES)
        head.size = (size_t)(cut - head.data);
    cut = memchr(tail.data, '\n', SMALLER(tail.size, (size_t)LINE_SEARCH_BYTES));
    if (cut)
        buffer_consume(&tail, (size_t)(cut + 1 - tail.data));

    display_text(out, head.data, head.size);
    buffer_format(out, "\n[... %s not shown", units_show_size(size - head.size - tail.size).text);
    if (dropped_bytes)
        buffer_format(out, ", and %s dropped from the log", units_show_size(dropped_bytes).text);
    buffer_add_text(out, " ...]\n");
    display_text(out, tail.data, tail.size);
}

bool describe_log(const struct run *run, const json_t *attempt, const char *stream,
                  size_t max_bytes, struct buffer *out)
{
    auto_free char *path = run_log_path(run, attempt, stream);
    if (!path)
        return false;
    /* A run's folder may have come from anywhere, so a link in it is not followed. */
    auto_close int folder_fd = folder_open(AT_FDCWD, run->folder);
    auto_close int fd =
        file_open_beneath(folder_fd, path + strlen(run->folder) + 1, O_RDONLY | O_NONBLOCK, 0);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0) {
        buffer_format(out, "[the log cannot be read: %s]\n", strerror(errno));
    } else if ((size_t)info.st_size > max_bytes) {
        auto_free char *key = xformat("%s_dropped_bytes", stream);
        json_int_t dropped = json_integer_value(json_object_get(attempt, key));
        add_ends(fd, (size_t)info.st_size, max_bytes, (size_t)LARGER(dropped, 0), out);
    } else {
        auto_buffer struct buffer whole = { 0 };
        read_part(fd, 0, (size_t)info.st_size, &whole);
        display_text(out, whole.data, whole.size);
    }
    return true;
}

/* As a path is written in the command that opens a core file. */
static void spell_path(const char *path, struct buffer *out)
{
    auto_buffer struct buffer word = { 0 };
    words_quote(&word, path);
    text_escape_string(out, buffer_text(&word));
}

char *describe_evidence(const struct run *run, const json_t *attempt)
{
    const char *text = event_text(attempt, "evidence"), *core = event_text(attempt, "core");
    auto_free char *path = run_log_path(run, attempt, "core");
    /* One program's core file is in its working folder, and does not move with the run. */
    if (!path || !string_ends_with(core, path + strlen(run->folder)))
        return xstrdup(text);
    auto_buffer struct buffer then = { 0 }, now = { 0 };
    spell_path(core, &then);
    spell_path(path, &now);
    const char *at = strstr(text, then.data);
    return at ? xformat("%.*s%s%s", (int)(at - text), text, now.data, at + then.size)
              : xstrdup(text);
}

void describe_briefly(const json_t *result, struct buffer *out)
{
    auto_free char *title = event_title(result), *place = event_place(result),
                   *cause = event_cause(result);
    display_inline(out, "%s", title);
    if (*place && !string_is(place, event_text(result, "cell")))
        display_inline(out, " on %s", place);
    if (status_ran(event_status(result)) && *place)
        buffer_format(out, " (%s)", units_show_time(event_duration_ms(result)).text);
    size_t size = SMALLER(strcspn(cause, "\n"), (size_t)BRIEF_CAUSE_MAX_BYTES);
    if (size && event_status(result) != STATUS_PASS)
        display_inline(out, ": %.*s%s", (int)size, cause, cause[size] ? " ..." : "");
}

static void add_field(const char *label, const char *text, struct buffer *out)
{
    if (!text || !*text)
        return;
    size_t size = strcspn(text, "\n");
    display_line(out, "  %s: %.*s", label, (int)size, text);
    display_quoted(out, "  | ", text + size + (text[size] != 0));
}

static void add_place(const json_t *attempt, struct buffer *out)
{
    auto_free char *place = event_place(attempt);
    const char *model = event_text(attempt, "model"), *driver = event_text(attempt, "driver");
    if (*place)
        display_line(out, "  on: %s%s%s%s%s, for %s", place, *model ? ", " : "", model,
                     *driver ? ", driver " : "", driver,
                     units_show_time(event_duration_ms(attempt)).text);
}

static void add_log(const struct run *run, const json_t *attempt, const char *stream,
                    size_t log_bytes, struct buffer *out)
{
    auto_free char *path = run_log_path(run, attempt, stream);
    auto_buffer struct buffer text = { 0 };
    add_field(stream, path, out);
    if (log_bytes && describe_log(run, attempt, stream, log_bytes, &text))
        display_quoted(out, "  | ", buffer_text(&text));
}

/* Of an attempt that `is_repeat` of an earlier one, only what is its own is shown. */
static void add_attempt(const struct run *run, const json_t *attempt, size_t log_bytes,
                        bool is_repeat, struct buffer *out)
{
    auto_free char *cause = event_cause(attempt), *files = run_log_path(run, attempt, "files");
    add_place(attempt, out);
    add_field("reason", is_repeat ? NULL : cause, out);
    const json_t *notes = json_object_get(attempt, "notes");
    for (size_t i = 0; !is_repeat && i < json_array_size(notes); i++)
        add_field("note", json_string_value(json_array_get(notes, i)), out);
    add_log(run, attempt, "stdout", is_repeat ? 0 : log_bytes, out);
    add_log(run, attempt, "stderr", is_repeat ? 0 : log_bytes, out);
    if (!is_repeat && *event_text(attempt, "evidence")) {
        auto_free char *evidence = describe_evidence(run, attempt);
        buffer_add_text(out, "  evidence:\n");
        display_quoted(out, "  > ", evidence);
    }
    add_field("written files", files, out);
    add_field("repro", event_text(attempt, "repro"), out);
}

void describe_attempt(const struct run *run, const json_t *attempt, size_t log_bytes,
                      struct buffer *out)
{
    add_attempt(run, attempt, log_bytes, false, out);
}

/* The place of the first attempt that died in the same frames, which may be its own. */
static size_t find_first_alike(const json_t *result, size_t place)
{
    const json_t *attempt = event_attempt(result, place);
    const char *frames = event_text(attempt, "crash");
    enum status status = event_status(attempt);
    /* The frames of a plain failure are a child's, and say little of why the test failed. */
    if (!*frames || (status != STATUS_CRASH && status != STATUS_TIMEOUT))
        return place;
    size_t first = 0;
    while (event_status(event_attempt(result, first)) != status ||
           !string_is(event_text(event_attempt(result, first), "crash"), frames))
        first++;
    return first;
}

void describe_attempts(const struct run *run, const json_t *result, size_t log_bytes,
                       struct buffer *out)
{
    size_t count = json_array_size(json_object_get(result, "earlier")) + 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *attempt = event_attempt(result, i);
        enum status status = event_status(attempt);
        size_t first = find_first_alike(result, i);
        if (count > 1) {
            buffer_format(out, "  -- attempt %zu of %zu: %s", i + 1, count,
                          status == STATUS_FLAKY  ? "pass"
                          : status == STATUS_LOST ? "no verdict"
                                                  : status_name(status));
            if (first < i)
                buffer_format(out, ", like attempt %zu", first + 1);
            buffer_add_text(out, "\n");
        }
        add_attempt(run, attempt, log_bytes, first < i, out);
    }
}
