/* Allocation that cannot fail, growable arrays, and arenas for data with one common lifetime. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define NEVER_NULL __attribute__((returns_nonnull))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* These end the process when memory runs out. xalloc() returns zeroed memory. */
void *xalloc(size_t size) NEVER_NULL;
void *xrealloc(void *pointer, size_t size) NEVER_NULL;
char *xstrdup(const char *text) NEVER_NULL;
char *xstrndup(const char *text, size_t size) NEVER_NULL;
char *xformat(const char *format, ...) PRINTF(1, 2) NEVER_NULL;
char *xvformat(const char *format, va_list args) PRINTF(1, 0) NEVER_NULL;

void free_indirect(void *pointer_to_pointer);
#define auto_free __attribute__((cleanup(free_indirect), unused))

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }
void *array_grow(void *items, size_t needed, size_t *capacity, size_t item_size) NEVER_NULL;
#define array_push(array, ...)                                                                     \
    ((array)->items = array_grow((array)->items, (array)->count + 1, &(array)->capacity,           \
                                 sizeof(__typeof__(*(array)->items))),                             \
     (array)->items[(array)->count++] = (__VA_ARGS__))
#define array_each(item, array)                                                                    \
    for (__typeof__((array)->items[0]) *item = (array)->items;                                     \
         item && item < (array)->items + (array)->count; item++)
#define array_sort(array, compare)                                                                 \
    ((array)->count                                                                                \
         ? qsort((array)->items, (array)->count, sizeof(__typeof__(*(array)->items)), compare)     \
         : (void)0)

/* Walks a sys/queue.h TAILQ whose current item may be removed. */
#define list_each_safe(item, head, field)                                                          \
    for (__typeof__(TAILQ_FIRST(head)) item = TAILQ_FIRST(head), item##_next = NULL;               \
         item && (item##_next = TAILQ_NEXT(item, field), true); item = item##_next)

struct arena {
    struct arena_block *blocks;
    size_t total_bytes;
    /* If set before first use, a counter that several arenas add their sizes to. */
    size_t *shared_bytes;
};

/* Zeroed, and followed by at least one zero byte. */
void *arena_alloc(struct arena *arena, size_t size) NEVER_NULL;
void *arena_copy(struct arena *arena, const void *data, size_t size) NEVER_NULL;
char *arena_strdup(struct arena *arena, const char *text) NEVER_NULL;
char *arena_format(struct arena *arena, const char *format, ...) PRINTF(2, 3) NEVER_NULL;
void arena_clear(struct arena *arena);
#define arena_new(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))
#define auto_arena __attribute__((cleanup(arena_clear)))
