#include "base/lines.h"

#include "base/fd.h"
#include "base/files.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>
#include <unistr.h>

enum {
    LINE_MAX_BYTES = 4 * 1024 * 1024,
    LINES_MAX = 10 * 1000 * 1000,
    UTF8_MAX_BYTES = 4
};

/* With libunistring, because iconv's converters are plugins, which a static program cannot load.
 * Half of a surrogate pair is no character, and is left out. */
static void decode_utf16(const uint8_t *bytes, size_t size, bool big_endian, struct buffer *out)
{
    size_t count = size / 2;
    auto_free uint16_t *units = memcpy(xalloc(size), bytes, size);
    for (size_t i = 0; i < count; i++)
        units[i] = big_endian ? be16toh(units[i]) : le16toh(units[i]);
    for (size_t i = 0; i < count;) {
        ucs4_t point;
        uint8_t encoded[UTF8_MAX_BYTES];
        int taken = u16_mbtoucr(&point, units + i, count - i);
        if (taken > 0)
            buffer_add(out, encoded, (size_t)u8_uctomb(encoded, point, sizeof encoded));
        i += taken > 0 ? (size_t)taken : 1;
    }
}

/* Turns UTF-16 into UTF-8, drops byte-order marks, and ends every line with LF alone. */
static int normalize(const char *data, size_t size, struct buffer *out, struct error *err)
{
    auto_buffer struct buffer decoded = { 0 };
    const uint8_t *bytes = (const uint8_t *)data;
    if (size >= 2 && size % 2 == 0) {
        bool little = (bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]);
        bool big = (bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]);
        if (little || big) {
            decode_utf16(bytes, size, big, &decoded);
            data = buffer_text(&decoded);
            size = decoded.size;
        }
    }
    if (size && memchr(data, 0, size)) {
        error_format(err, 0, "it holds NUL bytes, so it is not text\nsave it as UTF-8");
        err->code = EILSEQ;
        return -1;
    }

    char *start = buffer_reserve(out, size), *end = start;
    for (size_t i = 0; i < size; i++) {
        bool line_start = end == start || end[-1] == '\n';
        if (line_start && size - i >= 3 && memcmp(data + i, "\xef\xbb\xbf", 3) == 0)
            i += 2;
        else if (data[i] != '\r')
            *end++ = data[i];
        else if (i + 1 == size || data[i + 1] != '\n')
            *end++ = '\n';
    }
    buffer_commit(out, (size_t)(end - start));
    return 0;
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == '\n' || !text[1];
    return count;
}

int lines_each(const char *path, line_handler *handle, void *context, struct error *err)
{
    auto_buffer struct buffer raw = { 0 }, text = { 0 };
    bool from_stdin = string_is(path, "-");
    const char *name = from_stdin ? "<stdin>" : path;
    if ((from_stdin ? fd_read_all(STDIN_FILENO, LINES_FILE_MAX_BYTES, &raw)
                    : file_read(AT_FDCWD, path, LINES_FILE_MAX_BYTES, &raw)) < 0)
        return errno == EFBIG
                   ? error_set(err, 0, "cannot read %s: it is larger than %d MiB\nsplit it", name,
                               LINES_FILE_MAX_BYTES >> 20)
                   : error_set(err, errno, "cannot read %s", name);
    if (normalize(raw.data, raw.size, &text, err) < 0)
        return error_context(err, "cannot read %s", name);
    buffer_clear(&raw);
    if (count_lines(buffer_text(&text)) > LINES_MAX)
        return error_set(err, 0, "cannot read %s: it has more than %d lines\nsplit it", name,
                         LINES_MAX);

    unsigned number = 0;
    for (char *rest = text.data; rest;) {
        char *line = string_trim(strsep(&rest, "\n"));
        number++;
        if (strlen(line) > LINE_MAX_BYTES)
            return error_set(err, 0, "%s:%u: the line is longer than %d MiB", name, number,
                             LINE_MAX_BYTES >> 20);
        if (*line && handle(context, line, number, err) < 0)
            return error_context(err, "%s:%u", name, number);
    }
    return 0;
}
