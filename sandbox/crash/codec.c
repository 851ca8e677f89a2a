#include "sandbox/crash/codec.h"

#include <signal.h>
#include <stdlib.h>

enum {
    TEXT_MAX_BYTES = 1024
};

static void put_number(struct buffer *out, uint64_t number)
{
    buffer_add(out, &number, sizeof number);
}

static void put_bytes(struct buffer *out, const char *bytes, size_t size)
{
    put_number(out, size);
    buffer_add(out, bytes, size);
}

static void put_text(struct buffer *out, const char *text)
{
    put_bytes(out, text, strnlen(text, TEXT_MAX_BYTES));
}

static void put_thread(struct buffer *out, const struct crash_thread *thread, size_t frames_max)
{
    size_t count = SMALLER(thread->frames.count, frames_max);
    put_number(out, (unsigned)thread->id);
    put_text(out, thread->name);
    put_text(out, thread->state);
    put_number(out, thread->more_frames || count < thread->frames.count);
    put_number(out, count);
    for (size_t i = 0; i < count; i++) {
        const struct crash_frame *frame = &thread->frames.items[i];
        put_text(out, frame->library);
        put_number(out, frame->offset);
        put_text(out, frame->function);
        put_text(out, frame->file);
        put_number(out, frame->line);
        put_number(out, (unsigned)(frame->inlined | frame->is_jit << 1 | frame->is_guess << 2 |
                                   frame->is_exact << 3));
    }
}

static void put_process(struct buffer *out, const struct crash_process *process, size_t frames_max)
{
    put_number(out, (unsigned)process->pid);
    put_text(out, process->program);
    put_number(out, process->is_test);
    put_number(out, (unsigned)process->signal_number);
    put_text(out, process->cause);
    put_number(out, process->has_address);
    put_number(out, process->address);
    put_number(out, process->while_exiting);
    put_bytes(out, process->unflushed, process->unflushed_size);
    put_number(out, process->more_threads);
    put_number(out, process->threads.count);
    array_each(thread, &process->threads)
        put_thread(out, thread, frames_max);
}

void crash_report_encode(const struct crash_report *report, struct buffer *out)
{
    for (size_t frames_max = CRASH_FRAMES_MAX;; frames_max /= 2) {
        buffer_consume(out, out->size);
        put_number(out, report->more_processes);
        put_number(out, report->processes.count);
        array_each(process, &report->processes)
            put_process(out, process, frames_max);
        size_t count = 0, bytes = 0;
        while (count < report->libraries.count && bytes < CRASH_REPORT_MAX_BYTES / 4)
            bytes += strlen(report->libraries.items[count++]);
        put_number(out, count);
        for (size_t i = 0; i < count; i++)
            put_text(out, report->libraries.items[i]);
        if (out->size <= CRASH_REPORT_MAX_BYTES || !frames_max)
            return;
    }
}

/* Once it has failed, every number is 0 and every text empty. */
struct crash_decoder {
    const char *at;
    size_t left;
    bool failed;
    struct arena *arena;
};

static uint64_t get_number(struct crash_decoder *reader, uint64_t most)
{
    uint64_t number = 0;
    reader->failed |= reader->left < sizeof number;
    if (reader->failed)
        return 0;
    memcpy(&number, reader->at, sizeof number);
    reader->at += sizeof number;
    reader->left -= sizeof number;
    reader->failed = number > most;
    return reader->failed ? 0 : number;
}

static const char *get_bytes(struct crash_decoder *reader, size_t max_bytes, size_t *ret_size)
{
    size_t size = get_number(reader, max_bytes);
    reader->failed |= size > reader->left;
    *ret_size = reader->failed ? 0 : size;
    const char *copy = arena_copy(reader->arena, reader->at, *ret_size);
    reader->at += *ret_size;
    reader->left -= *ret_size;
    return copy;
}

static const char *get_text(struct crash_decoder *reader)
{
    size_t size;
    return get_bytes(reader, TEXT_MAX_BYTES, &size);
}

static struct crash_thread get_thread(struct crash_decoder *reader)
{
    struct crash_thread thread = { .id = (int)get_number(reader, INT32_MAX) };
    thread.name = get_text(reader);
    thread.state = get_text(reader);
    thread.more_frames = get_number(reader, true);
    for (uint64_t count = get_number(reader, CRASH_FRAMES_MAX); count; count--) {
        struct crash_frame frame = { .library = get_text(reader) };
        frame.offset = get_number(reader, UINT64_MAX);
        frame.function = get_text(reader);
        frame.file = get_text(reader);
        frame.line = (unsigned)get_number(reader, UINT32_MAX);
        uint64_t flags = get_number(reader, 15);
        frame.inlined = flags & 1;
        frame.is_jit = flags & 2;
        frame.is_guess = flags & 4;
        frame.is_exact = flags & 8;
        array_push(&thread.frames, frame);
    }
    return thread;
}

static struct crash_process get_process(struct crash_decoder *reader)
{
    struct crash_process process = { .pid = (int)get_number(reader, INT32_MAX) };
    process.program = get_text(reader);
    process.is_test = get_number(reader, true);
    process.signal_number = (int)get_number(reader, NSIG - 1);
    process.cause = get_text(reader);
    process.has_address = get_number(reader, true);
    process.address = get_number(reader, UINT64_MAX);
    process.while_exiting = get_number(reader, true);
    process.unflushed = get_bytes(reader, CRASH_UNFLUSHED_MAX_BYTES, &process.unflushed_size);
    process.more_threads = (unsigned)get_number(reader, UINT32_MAX);
    for (uint64_t count = get_number(reader, CRASH_THREADS_MAX); count; count--)
        array_push(&process.threads, get_thread(reader));
    return process;
}

bool crash_report_decode(const char *data, size_t size, struct crash_report *ret)
{
    *ret = (struct crash_report){ 0 };
    struct crash_decoder reader = { data, size, size > CRASH_REPORT_MAX_BYTES, &ret->arena };
    ret->more_processes = (unsigned)get_number(&reader, UINT32_MAX);
    for (uint64_t count = get_number(&reader, CRASH_PROCESSES_MAX); count; count--)
        array_push(&ret->processes, get_process(&reader));
    for (uint64_t count = get_number(&reader, CRASH_LIBRARIES_MAX); count; count--)
        strings_add(&ret->libraries, get_text(&reader));
    if (!reader.failed && !reader.left)
        return true;
    crash_report_clear(ret);
    return false;
}

void crash_report_clear(struct crash_report *report)
{
    array_each(process, &report->processes) {
        array_each(thread, &process->threads)
            free(thread->frames.items);
        free(process->threads.items);
    }
    free(report->processes.items);
    strings_clear(&report->libraries);
    arena_clear(&report->arena);
    *report = (struct crash_report){ 0 };
}
