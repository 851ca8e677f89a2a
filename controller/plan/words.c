#include "controller/plan/words.h"

#include "base/files.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <uthash.h>

enum {
    /* Shorter words occur in machine code by chance, so there they must stand between NULs. */
    UNLIKELY_WORD_BYTES = 5
};

struct searched_file {
    char *path;
    struct strings found;
    UT_hash_handle hh;
};

struct words {
    struct strings wanted; /* sorted */
    struct searched_file *by_path;
};

struct words *words_new(const struct strings *wanted)
{
    struct words *words = xalloc(sizeof *words);
    strings_add_all(&words->wanted, wanted);
    strings_sort(&words->wanted);
    return words;
}

void words_free(struct words *words)
{
    if (!words)
        return;
    struct searched_file *file = words->by_path;
    HASH_CLEAR(hh, words->by_path);
    for (struct searched_file *next; file; file = next) {
        next = file->hh.next;
        strings_clear(&file->found);
        free(file->path);
        free(file);
    }
    strings_clear(&words->wanted);
    free(words);
}

static int compare_word(const void *word, const void *item)
{
    return strcmp(word, *(char *const *)item);
}

static void consider(const struct words *words, const char *start, size_t size,
                     struct strings *found)
{
    char word[NAME_MAX + 1];
    if (size < 2 || size > NAME_MAX)
        return;
    memcpy(word, start, size);
    word[size] = 0;
    if (bsearch(word, words->wanted.items, words->wanted.count, sizeof(char *), compare_word))
        strings_add_new(found, word);
}

void words_find(const struct words *words, const struct buffer *text, struct strings *found)
{
    const char *bytes = buffer_text(text);
    bool is_binary = memchr(bytes, 0, text->size) != NULL;
    size_t start = 0;
    for (size_t at = 0; at <= text->size && words->wanted.count; at++) {
        unsigned char byte = (unsigned char)bytes[at];
        if (isalnum(byte) || byte == '_')
            continue;
        size_t length = at - start;
        if (!is_binary || length >= UNLIKELY_WORD_BYTES ||
            (length > 2 && !byte && start && !bytes[start - 1]))
            consider(words, bytes + start, length, found);
        start = at + 1;
    }
}

void words_find_in_file(struct words *words, const char *path, size_t *room_bytes,
                        struct strings *found)
{
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode) || (size_t)info.st_size > *room_bytes)
        return;
    struct searched_file *file;
    HASH_FIND_STR(words->by_path, path, file);
    if (!file) {
        file = xalloc(sizeof *file);
        file->path = xstrdup(path);
        HASH_ADD_KEYPTR(hh, words->by_path, file->path, strlen(path), file);
        auto_buffer struct buffer bytes = { 0 };
        if (file_read(AT_FDCWD, path, *room_bytes, &bytes) == 0)
            words_find(words, &bytes, &file->found);
    }
    *room_bytes -= (size_t)info.st_size;
    array_each(word, &file->found)
        strings_add_new(found, *word);
}
