#include "controller/lab/output.h"

#include "base/fd.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    COLUMNS_MAX = 16,
    COLUMN_GAP = 2
};

int output_open(struct output *output, const struct call *call, struct error *err)
{
    const char *path = call->options.results.json;
    *output = (struct output){ path, .json_fd = -1, .wants_text = !string_is(path, "-") };
    if (!path)
        return 0;
    output->json_fd = output->wants_text
                          ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                          : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    return output->json_fd < 0 ? error_set(err, errno, "cannot write %s", path) : 0;
}

int output_close(struct output *output, int status, struct error *err)
{
    fd_close(&output->json_fd);
    /* A reader that has seen enough, such as head(1), is no failure. */
    if (status >= 0 && output->failure && output->failure != EPIPE)
        return error_set(err, output->failure, "cannot write the output");
    return status;
}

static void put(struct output *output, int fd, const char *data, size_t size)
{
    if (fd_write_all(fd, data, size) < 0 && !output->failure)
        output->failure = errno;
}

void output_event(struct output *output, json_t *event)
{
    auto_free char *text = json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
    if (output->json_fd < 0 || !text)
        return;
    auto_free char *line = xformat("%s\n", text);
    put(output, output->json_fd, line, strlen(line));
}

void output_text(struct output *output, const struct buffer *text)
{
    if (output->wants_text)
        put(output, STDOUT_FILENO, text->data, text->size);
}

json_t *event_text(const char *text)
{
    if (!text || !*text)
        return json_null();
    auto_buffer struct buffer valid = { 0 };
    text_make_valid(&valid, text, strlen(text));
    return json_string(valid.data);
}

json_t *event_bytes(ProtobufCBinaryData bytes)
{
    return event_text(text_of(bytes));
}

json_t *event_list(const ProtobufCBinaryData *list, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, event_bytes(list[i]));
    return array;
}

void table_add(struct table *table, const char *const *cells)
{
    struct strings row = { 0 };
    for (; *cells && row.count < COLUMNS_MAX; cells++) {
        auto_buffer struct buffer safe = { 0 };
        text_escape(&safe, *cells, strlen(*cells));
        strings_add(&row, buffer_text(&safe));
    }
    array_push(&table->rows, row);
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void table_finish(struct table *table, struct buffer *out)
{
    /* A row's last cell may run on, and so widens no column. */
    size_t widths[COLUMNS_MAX] = { 0 };
    array_each(row, &table->rows)
        for (size_t i = 0; i + 1 < row->count; i++)
            widths[i] = LARGER(widths[i], count_characters(row->items[i]));
    array_each(row, &table->rows) {
        size_t gap = 0;
        for (size_t i = 0; i < row->count; i++) {
            if (row->items[i][0]) {
                buffer_format(out, "%*s%s", (int)gap, "", row->items[i]);
                gap = 0;
            }
            gap += widths[i] + COLUMN_GAP - SMALLER(widths[i], count_characters(row->items[i]));
        }
        buffer_add_text(out, "\n");
        strings_clear(row);
    }
    free(table->rows.items);
    *table = (struct table){ 0 };
}
