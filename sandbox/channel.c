#include "sandbox/channel.h"

#include "base/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

void report_send(int channel_fd, const struct report *report, int fd)
{
    (void)fd_send(channel_fd, report, offsetof(struct report, text) + strlen(report->text) + 1, &fd,
                  1);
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
    /* A peer that left with an order unread causes one such error, ahead of its last reports. */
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

static char *map_struct(int fd, void *ret, size_t size)
{
    struct stat info;
    char *mapped = fstat(fd, &info) < 0
                       ? MAP_FAILED
                       : mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    memcpy(ret, mapped, size);
    return mapped + size;
}

int config_write(const struct sandbox_config *config, enum sandbox_level level)
{
    auto_buffer struct buffer out = { 0 };
    buffer_add(&out, config, sizeof *config);
    buffer_add_field(&out, config->work_dir);
    put_list(&out, &config->system_paths);
    put_list(&out, &config->hidden_paths);
    put_list(&out, &config->device_nodes);
    buffer_add(&out, &level, sizeof level);
    return fd_from_memory("config", out.data, out.size);
}

int config_read(int fd, struct sandbox_config *config, enum sandbox_level *ret_level)
{
    char *cursor = map_struct(fd, config, sizeof *config);
    if (!cursor)
        return -1;
    config->work_dir = get_text(&cursor);
    get_list(&cursor, &config->system_paths);
    get_list(&cursor, &config->hidden_paths);
    get_list(&cursor, &config->device_nodes);
    memcpy(ret_level, cursor, sizeof *ret_level);
    return 0;
}

int spec_write(const struct sandbox_spec *spec)
{
    auto_buffer struct buffer out = { 0 };
    buffer_add(&out, spec, sizeof *spec);
    buffer_add_field(&out, spec->tree);
    buffer_add_field(&out, spec->fetched ? spec->fetched : "");
    buffer_add_field(&out, spec->program);
    buffer_add_field(&out, spec->cwd);
    buffer_add_field(&out, spec->scratch ? spec->scratch : "");
    put_list(&out, &spec->arguments);
    put_list(&out, &spec->environment);
    put_list(&out, &spec->grafts);
    put_list(&out, &spec->nodes);
    return fd_from_memory("spec", out.data, out.size);
}

int spec_read(int fd, struct sandbox_spec *spec)
{
    char *cursor = map_struct(fd, spec, sizeof *spec);
    if (!cursor)
        return -1;
    spec->tree = get_text(&cursor);
    spec->fetched = get_text(&cursor);
    spec->program = get_text(&cursor);
    spec->cwd = get_text(&cursor);
    spec->scratch = get_text(&cursor);
    get_list(&cursor, &spec->arguments);
    get_list(&cursor, &spec->environment);
    get_list(&cursor, &spec->grafts);
    get_list(&cursor, &spec->nodes);
    return 0;
}
