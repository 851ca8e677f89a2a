#include "agent/records/crashes.h"

static Rrun__Stack *describe_stack(const struct crash_process *process,
                                   const struct crash_thread *thread, struct arena *arena)
{
    Rrun__Stack *stack = arena_new(arena, Rrun__Stack, 1);
    rrun__stack__init(stack);
    stack->program = bytes_of(process->program);
    stack->process = (uint32_t)process->pid;
    if (!thread)
        return stack;
    stack->thread = (uint32_t)thread->id;
    stack->thread_name = bytes_of(thread->name);
    stack->state = bytes_of(thread->state);
    stack->more_frames = thread->more_frames;
    stack->frames = arena_new(arena, Rrun__StackFrame *, thread->frames.count);
    array_each(seen, &thread->frames) {
        Rrun__StackFrame *frame = arena_new(arena, Rrun__StackFrame, 1);
        rrun__stack_frame__init(frame);
        frame->library = bytes_of(seen->library);
        frame->offset = seen->offset;
        frame->function = bytes_of(seen->function);
        frame->file = bytes_of(seen->file);
        frame->line = seen->line;
        frame->inlined = seen->inlined;
        frame->is_jit = seen->is_jit;
        frame->is_exact = seen->is_exact;
        frame->is_guess = seen->is_guess;
        stack->frames[stack->n_frames++] = frame;
    }
    return stack;
}

static ProtobufCBinaryData spell_nuls(const char *data, size_t size, struct arena *arena)
{
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < size; i++)
        buffer_add(&text, data[i] ? &data[i] : "\\x00", data[i] ? 1 : 4);
    return bytes_copy(arena, buffer_text(&text));
}

static Rrun__Crash *describe_crash(const struct crash_process *process, struct arena *arena)
{
    Rrun__Crash *crash = arena_new(arena, Rrun__Crash, 1);
    rrun__crash__init(crash);
    crash->signal = (uint32_t)process->signal_number;
    crash->cause = bytes_of(process->cause);
    crash->address = process->address;
    crash->address_known = process->has_address;
    crash->is_child = !process->is_test;
    crash->while_exiting = process->while_exiting;
    crash->stack =
        describe_stack(process, process->threads.count ? process->threads.items : NULL, arena);
    crash->unwritten_stdout = spell_nuls(process->unflushed, process->unflushed_size, arena);
    return crash;
}

void crashes_describe(const struct crash_report *report, Rrun__Evidence *evidence,
                      struct arena *arena)
{
    size_t thread_count = 0;
    array_each(process, &report->processes)
        thread_count += process->threads.count;
    evidence->crashes = arena_new(arena, Rrun__Crash *, report->processes.count);
    evidence->threads = arena_new(arena, Rrun__Stack *, thread_count);
    evidence->more_processes = report->more_processes;
    auto_buffer struct buffer unwritten = { 0 };
    array_each(process, &report->processes) {
        if (process->signal_number) {
            evidence->crashes[evidence->n_crashes++] = describe_crash(process, arena);
            continue;
        }
        array_each(thread, &process->threads)
            evidence->threads[evidence->n_threads++] = describe_stack(process, thread, arena);
        evidence->more_threads += process->more_threads;
        if (process->unflushed_size)
            buffer_add(&unwritten, process->unflushed, process->unflushed_size);
    }
    evidence->unwritten_stdout = spell_nuls(unwritten.data, unwritten.size, arena);
}
