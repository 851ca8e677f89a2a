#include "proto/readahead.h"

#include <string.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 * 1024,
    /* Beyond the tail. Once this is full, half of it must go before more is read, so that a test is
     * either running or blocked for long stretches, and its clock can follow. */
    ROOM_BYTES = 1024 * 1024,
    /* Of a longer line, only the start is sure to travel. */
    NEEDED_LINE_MAX_BYTES = 128 * 1024,
    TAIL_MAX_BYTES = 64 * 1024 * 1024,
    ALL_WAITING_MAX_BYTES = 256 * 1024 * 1024
};

/* In all streams together, since a controller can leave any number of them unread. */
static size_t all_waiting_bytes;

static void consume(struct readahead *ahead, size_t size)
{
    buffer_consume(&ahead->waiting, size);
    all_waiting_bytes -= size;
}

static void make_room(struct readahead *ahead)
{
    const struct buffer *waiting = &ahead->waiting;
    if (ahead->tail_bytes && waiting->size > ahead->tail_bytes + ROOM_BYTES / 2 &&
        ahead->read_bytes - waiting->size >= ahead->spared_bytes) {
        ahead->gap_bytes += waiting->size - ahead->tail_bytes;
        consume(ahead, waiting->size - ahead->tail_bytes);
    }
    size_t limit_bytes = ahead->tail_bytes + (ahead->is_full ? ROOM_BYTES / 2 : ROOM_BYTES);
    ahead->is_full = waiting->size >= limit_bytes ||
                     (waiting->size && all_waiting_bytes >= ALL_WAITING_MAX_BYTES);
}

void readahead_allow_gaps(struct readahead *ahead, uint64_t head_bytes, uint64_t tail_bytes,
                          const char *needed_text)
{
    if (ahead->tail_bytes || tail_bytes > TAIL_MAX_BYTES ||
        strlen(needed_text) >= sizeof ahead->needed_text)
        return;
    /* What has been read so far was not searched. */
    ahead->spared_bytes = LARGER(head_bytes, ahead->read_bytes + NEEDED_LINE_MAX_BYTES);
    ahead->tail_bytes = tail_bytes + NEEDED_LINE_MAX_BYTES;
    memcpy(ahead->needed_text, needed_text, strlen(needed_text) + 1);
    make_room(ahead);
}

static bool brings_needed_text(struct readahead *ahead, const char *data, size_t size)
{
    char seam[2 * NEEDED_TEXT_MAX_BYTES];
    size_t old = sizeof ahead->last_read, new = SMALLER(size, old);
    memcpy(seam, ahead->last_read, old);
    memcpy(seam + old, data, new);
    memcpy(ahead->last_read, size > old ? data + size - old : seam + new, old);
    const char *text = ahead->needed_text;
    return memmem(seam, old + new, text, strlen(text)) || memmem(data, size, text, strlen(text));
}

static ssize_t read_and_search(struct readahead *ahead, int fd, char *data, size_t size)
{
    ssize_t got = read(fd, data, size);
    if (got <= 0)
        return got;
    ahead->read_bytes += (size_t)got;
    if (*ahead->needed_text && brings_needed_text(ahead, data, (size_t)got))
        ahead->spared_bytes =
            LARGER(ahead->spared_bytes, ahead->read_bytes + NEEDED_LINE_MAX_BYTES);
    return got;
}

ssize_t readahead_fill(struct readahead *ahead, int fd)
{
    ssize_t got =
        read_and_search(ahead, fd, buffer_reserve(&ahead->waiting, READ_BYTES), READ_BYTES);
    if (got > 0) {
        buffer_commit(&ahead->waiting, (size_t)got);
        all_waiting_bytes += (size_t)got;
        make_room(ahead);
    }
    return got;
}

ssize_t readahead_take(struct readahead *ahead, int fd, void *data, size_t size)
{
    if (!ahead->waiting.size)
        return read_and_search(ahead, fd, data, size);
    size = SMALLER(size, ahead->waiting.size);
    memcpy(data, ahead->waiting.data, size);
    consume(ahead, size);
    make_room(ahead);
    return (ssize_t)size;
}

void readahead_clear(struct readahead *ahead)
{
    consume(ahead, ahead->waiting.size);
    buffer_clear(&ahead->waiting);
    ahead->is_full = false;
}
