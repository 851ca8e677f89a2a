#include "sandbox/channel.h"

#include "base/clock.h"
#include "base/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
    SPEC_INLINE_MAX_BYTES = 32 * 1024
};

void report_send(int channel_fd, const struct report *report, int fd)
{
    struct report stamped = *report;
    if (!stamped.time_us)
        stamped.time_us = clock_us();
    (void)fd_send(channel_fd, &stamped, offsetof(struct report, text) + strlen(report->text) + 1,
                  &fd, 1);
}

void report_error(int channel_fd, const struct error *err)
{
    struct report report = { .kind = REPORT_BROKE, .value = err->code };
    snprintf(report.text, sizeof report.text, "%s", err->text);
    report_send(channel_fd, &report, -1);
}

void report_note(int channel_fd, const char *format, ...)
{
    struct report report = { .kind = REPORT_NOTE };
    va_list args;
    va_start(args, format);
    vsnprintf(report.text, sizeof report.text, format, args);
    va_end(args);
    report_send(channel_fd, &report, -1);
}

ssize_t report_receive(int channel_fd, struct report *report, int *ret_fd)
{
    ssize_t got = fd_receive(channel_fd, report, sizeof *report, ret_fd, 1);
    /* If the peer ended with an order unread, ECONNRESET comes once, and the peer's last reports
     * follow it. */
    if (got < 0 && errno == ECONNRESET)
        got = fd_receive(channel_fd, report, sizeof *report, ret_fd, 1);
    report->text[sizeof report->text - 1] = 0;
    return got;
}

/* A struct travels as its own bytes, followed by the strings that its pointers lead to. */

static void put_list(struct buffer *out, const struct strings *list)
{
    array_each(text, list)
        buffer_add_field(out, *text);
}

static void get_struct(char **cursor, void *ret, size_t size)
{
    memcpy(ret, *cursor, size);
    *cursor += size;
}

static char *get_text(char **cursor)
{
    char *text = *cursor;
    *cursor += strlen(text) + 1;
    return text;
}

static void get_list(char **cursor, struct strings *list)
{
    size_t count = list->count;
    *list = (struct strings){ 0 };
    while (count--)
        strings_add(list, get_text(cursor));
}

static char *map_file(int fd)
{
    struct stat info;
    char *mapped = fstat(fd, &info) < 0
                       ? MAP_FAILED
                       : mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

int config_write(const struct sandbox_config *config, enum sandbox_level level)
{
    auto_buffer struct buffer out = { 0 };
    buffer_add(&out, config, sizeof *config);
    buffer_add_field(&out, config->work_dir);
    buffer_add_field(&out, config->upper_dir ? config->upper_dir : "");
    put_list(&out, &config->system_paths);
    put_list(&out, &config->hidden_paths);
    put_list(&out, &config->device_nodes);
    buffer_add(&out, &level, sizeof level);
    return fd_from_memory("config", out.data, out.size);
}

int config_read(int fd, struct sandbox_config *config, enum sandbox_level *ret_level)
{
    char *cursor = map_file(fd);
    if (!cursor)
        return -1;
    get_struct(&cursor, config, sizeof *config);
    config->work_dir = get_text(&cursor);
    char *upper_dir = get_text(&cursor);
    config->upper_dir = *upper_dir ? upper_dir : NULL;
    get_list(&cursor, &config->system_paths);
    get_list(&cursor, &config->hidden_paths);
    get_list(&cursor, &config->device_nodes);
    get_struct(&cursor, ret_level, sizeof *ret_level);
    return 0;
}

int spec_send(int channel_fd, const struct sandbox_spec *spec, int fds[TEST_FDS])
{
    auto_buffer struct buffer out = { 0 };
    buffer_add(&out, spec, sizeof *spec);
    buffer_add_field(&out, spec->tree);
    buffer_add_field(&out, spec->base ? spec->base : "");
    buffer_add_field(&out, spec->fetched ? spec->fetched : "");
    buffer_add_field(&out, spec->home ? spec->home : "");
    buffer_add_field(&out, spec->program);
    buffer_add_field(&out, spec->cwd);
    buffer_add_field(&out, spec->scratch ? spec->scratch : "");
    put_list(&out, &spec->arguments);
    put_list(&out, &spec->environment);
    put_list(&out, &spec->grafts);
    put_list(&out, &spec->beneath);
    put_list(&out, &spec->files);
    put_list(&out, &spec->covers);
    put_list(&out, &spec->watched);
    put_list(&out, &spec->nodes);
    put_list(&out, &spec->allowed_calls);
    put_list(&out, &spec->roots);
    fds[TEST_QUESTIONS] = spec->follows_paths && spec->fetched ? spec->questions_fd : -1;
    /* Arguments and variables can be larger than any datagram. */
    bool fits = out.size <= SPEC_INLINE_MAX_BYTES;
    auto_close int file_fd = fds[TEST_SPEC] =
        fits ? -1 : fd_from_memory("spec", out.data, out.size);
    if (!fits && file_fd < 0)
        return -1;
    return fd_send(channel_fd, out.data, fits ? out.size : 1, fds, TEST_FDS);
}

int spec_receive(int channel_fd, struct sandbox_spec *spec, int fds[TEST_FDS])
{
    static char datagram[SPEC_INLINE_MAX_BYTES];
    ssize_t got = fd_receive(channel_fd, datagram, sizeof datagram, fds, TEST_FDS);
    if (got <= 0)
        return -1;
    auto_close int file_fd = fd_take(&fds[TEST_SPEC]);
    char *cursor = file_fd < 0 ? datagram : map_file(file_fd);
    if (!cursor)
        return -1;
    get_struct(&cursor, spec, sizeof *spec);
    spec->tree = get_text(&cursor);
    spec->base = get_text(&cursor);
    spec->fetched = get_text(&cursor);
    spec->home = get_text(&cursor);
    spec->program = get_text(&cursor);
    spec->cwd = get_text(&cursor);
    spec->scratch = get_text(&cursor);
    get_list(&cursor, &spec->arguments);
    get_list(&cursor, &spec->environment);
    get_list(&cursor, &spec->grafts);
    get_list(&cursor, &spec->beneath);
    get_list(&cursor, &spec->files);
    get_list(&cursor, &spec->covers);
    get_list(&cursor, &spec->watched);
    get_list(&cursor, &spec->nodes);
    get_list(&cursor, &spec->allowed_calls);
    get_list(&cursor, &spec->roots);
    spec->questions_fd = fds[TEST_QUESTIONS];
    return 0;
}
