#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ARENA_FIRST_BYTES = 512,
    ARENA_BLOCK_BYTES = 64 * 1024,
    ARENA_ALIGN = 8
};

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    unsigned char data[];
};

static void *checked(void *pointer)
{
    if (!pointer) {
        fputs("rrun: out of memory\n", stderr);
        _exit(125);
    }
    return pointer;
}

void *xalloc(size_t size)
{
    return checked(calloc(1, size ? size : 1));
}

void *xrealloc(void *pointer, size_t size)
{
    return checked(realloc(pointer, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

char *xstrndup(const char *text, size_t size)
{
    return checked(strndup(text, size));
}

char *xvformat(const char *format, va_list args)
{
    /* vasprintf() allocates several times, and most texts are short. */
    char start[512], *text = NULL;
    va_list first;
    va_copy(first, args);
    int size = vsnprintf(start, sizeof start, format, first);
    va_end(first);
    if (size >= 0 && (size_t)size < sizeof start)
        return memcpy(xrealloc(NULL, (size_t)size + 1), start, (size_t)size + 1);
    return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xformat(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvformat(format, args);
    va_end(args);
    return text;
}

void free_indirect(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}

void *array_grow(void *items, size_t needed, size_t *capacity, size_t item_size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = LARGER(needed, LARGER(*capacity * 2, 4));
    return checked(reallocarray(items, *capacity, item_size));
}

void *arena_alloc(struct arena *arena, size_t size)
{
    size = (size + ARENA_ALIGN) & ~(size_t)(ARENA_ALIGN - 1);
    struct arena_block *block = arena->blocks;
    if (!block || block->size - block->used < size) {
        size_t usual = SMALLER(LARGER(arena->total_bytes, ARENA_FIRST_BYTES), ARENA_BLOCK_BYTES);
        block = xalloc(sizeof *block + LARGER(size, usual));
        block->size = LARGER(size, usual);
        block->next = arena->blocks;
        arena->blocks = block;
        arena->total_bytes += block->size;
        if (arena->shared_bytes)
            *arena->shared_bytes += block->size;
    }
    block->used += size;
    return block->data + block->used - size;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);
    if (size)
        memcpy(copy, data, size);
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text));
}

char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvformat(format, args);
    va_end(args);
    return arena_strdup(arena, text);
}

void arena_clear(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    if (arena->shared_bytes)
        *arena->shared_bytes -= arena->total_bytes;
    arena->total_bytes = 0;
}
