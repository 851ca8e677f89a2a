/* Stacks as text. */
#pragma once

#include "proto/message.h"

void stack_render(const Rrun__Stack *stack, struct buffer *out);
/* Threads that are in the same place are shown once. */
void stack_render_threads(Rrun__Stack *const *threads, size_t count, struct buffer *out);
/* The top frames on one line, without those of abort() and its like. */
void stack_summarize(const Rrun__Stack *stack, struct buffer *out);
/* Whether it crashed in code that was made at run time, or in a call from there into libc. */
bool stack_is_in_jit_code(const Rrun__Stack *stack);
