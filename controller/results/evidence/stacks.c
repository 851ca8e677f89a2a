#include "controller/results/evidence/stacks.h"

#include "base/path.h"
#include "base/text.h"
#include "controller/results/evidence/facts.h"

#include <inttypes.h>

enum {
    SUMMARY_FRAMES = 3,
    THREADS_NAMED_MAX = 4
};

static void add_library(const Rrun__StackFrame *frame, bool with_offset, struct buffer *out)
{
    text_escape_string(out, path_name(text_of(frame->library)));
    if (with_offset)
        buffer_format(out, "%s0x%" PRIx64, frame->library.len ? "+" : "", frame->offset);
}

static void add_place(const Rrun__StackFrame *frame, bool with_offset, struct buffer *out)
{
    if (frame->is_jit && !frame->library.len) {
        buffer_format(out, "JIT code at 0x%" PRIx64, frame->offset);
        return;
    }
    if (!frame->function.len) {
        add_library(frame, true, out);
        return;
    }
    text_escape_string(out, text_of(frame->function));
    buffer_add_text(out, " (");
    add_library(frame, with_offset, out);
    buffer_add_text(out, ")");
}

static bool same_frame(const Rrun__StackFrame *a, const Rrun__StackFrame *b)
{
    return a->offset == b->offset && string_is(text_of(a->library), text_of(b->library)) &&
           string_is(text_of(a->function), text_of(b->function));
}

void stack_render(const Rrun__Stack *stack, struct buffer *out)
{
    for (size_t i = 0; stack && i < stack->n_frames; i++) {
        const Rrun__StackFrame *frame = stack->frames[i];
        buffer_format(out, "  #%-2zu ", i);
        add_place(frame, true, out);
        if (frame->file.len) {
            buffer_add_text(out, " at ");
            text_escape_string(out, text_of(frame->file));
            buffer_format(out, ":%u", frame->line);
        }
        if (frame->inlined)
            buffer_add_text(out, ", inlined");
        if (frame->is_jit && frame->library.len)
            buffer_add_text(out, ", JIT code");
        if (frame->is_guess && !frame->inlined)
            buffer_add_text(out, ", found by a search of the stack");
        size_t first = i;
        while (i + 1 < stack->n_frames && same_frame(frame, stack->frames[i + 1]))
            i++;
        if (i > first)
            buffer_format(out, ", %zu times", i - first + 1);
        buffer_add_text(out, "\n");
    }
    if (stack && stack->more_frames)
        buffer_add_text(out, "  ...\n");
}

static bool same_place(const Rrun__Stack *a, const Rrun__Stack *b)
{
    bool same = a->process == b->process && a->n_frames == b->n_frames &&
                string_is(text_of(a->state), text_of(b->state));
    for (size_t i = 0; same && i < a->n_frames; i++)
        same = same_frame(a->frames[i], b->frames[i]);
    return same;
}

static void name_thread(const Rrun__Stack *thread, struct buffer *out)
{
    buffer_format(out, "%s%u", out->size ? ", " : "", thread->thread);
    if (thread->thread_name.len && thread->thread != thread->process) {
        buffer_add_text(out, " \"");
        text_escape_string(out, text_of(thread->thread_name));
        buffer_add_text(out, "\"");
    }
}

void stack_render_threads(Rrun__Stack *const *threads, size_t count, struct buffer *out)
{
    auto_free bool *shown = xalloc(count);
    for (size_t i = 0; i < count; i++) {
        if (shown[i])
            continue;
        auto_buffer struct buffer names = { 0 };
        size_t alike = 0;
        for (size_t j = i; j < count; j++) {
            if (shown[j] || !same_place(threads[i], threads[j]))
                continue;
            shown[j] = true;
            if (++alike <= THREADS_NAMED_MAX)
                name_thread(threads[j], &names);
        }
        if (alike > THREADS_NAMED_MAX)
            buffer_format(&names, " and %zu more", alike - THREADS_NAMED_MAX);
        buffer_format(out, "thread%s %s of ", alike > 1 ? "s" : "", buffer_text(&names));
        text_escape_string(out, path_name(text_of(threads[i]->program)));
        buffer_add_text(out, " at the timeout");
        if (threads[i]->state.len) {
            buffer_add_text(out, ", ");
            text_escape_string(out, text_of(threads[i]->state));
        }
        buffer_add_text(out, threads[i]->n_frames ? ":\n" : "\n");
        stack_render(threads[i], out);
    }
}

/* Every abort(), failed assertion and uncaught exception ends in the same frames of these. */
static bool is_in_runtime(const Rrun__StackFrame *frame)
{
    static const char *const runtimes[] = { "libc.so*",     "libc-2*",    "libpthread*",
                                            "libstdc++.*",  "libc++.*",   "libc++abi.*",
                                            "libgcc_s.so*", "ld-linux-*", NULL };
    return string_matches_any(path_name(text_of(frame->library)), runtimes);
}

/* The place of the JIT code to blame, or the number of frames. Above it may lie the runtime's
 * frames, or those of a handler that has passed its signal on. */
static size_t find_jit_code(const Rrun__Stack *stack)
{
    size_t i = 0;
    for (bool is_on_top = true; i < stack->n_frames; i++) {
        const Rrun__StackFrame *frame = stack->frames[i];
        if (frame->is_jit && (is_on_top || frame->is_exact))
            break;
        is_on_top &= is_in_runtime(frame) || !frame->library.len;
    }
    return i;
}

bool stack_is_in_jit_code(const Rrun__Stack *stack)
{
    return stack && find_jit_code(stack) < stack->n_frames;
}

void stack_summarize(const Rrun__Stack *stack, struct buffer *out)
{
    bool is_jit = stack_is_in_jit_code(stack);
    size_t first = is_jit ? find_jit_code(stack) : 0, count = stack ? stack->n_frames : 0;
    /* Its address differs from run to run, so its callers stand for it. */
    bool is_nameless = is_jit && !stack->frames[first]->function.len;
    while (first < count &&
           (is_in_runtime(stack->frames[first]) || !stack->frames[first]->library.len ||
            (is_nameless && stack->frames[first]->is_jit)))
        first++;
    buffer_add_text(out, is_nameless ? " in JIT code" : "");
    /* Frames of the caller are left out, so that different tests that crash in one library's
     * function read as one. */
    for (size_t i = first; i < SMALLER(count, first + SUMMARY_FRAMES); i++) {
        const Rrun__StackFrame *frame = stack->frames[i];
        if (!string_is(text_of(frame->library), text_of(stack->frames[first]->library)))
            break;
        buffer_add_text(out, i == first && !is_nameless ? " in " : " < ");
        add_place(frame, false, out);
    }
}
