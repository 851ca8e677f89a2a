/* One file for each command, in a folder whose name holds the format's version. Each touch is a
 * letter, the day on which it was last reported, a blank, a path and a NUL. They are only hints:
 * each path is judged afresh before it is sent, so a damaged file costs time and nothing else. */
#include "controller/files/find/remembered.h"

#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#define FOLDER_NAME "touched-1"
enum {
    DAY_S = 24 * 60 * 60,
    /* A file that is sent up front is not seen to be opened, so it must drop out now and then. */
    FRESH_DAYS = 7,
    KEPT_DAYS = 60,
    TOUCHES_MAX = 20000,
    FILE_MAX_BYTES = 16 * 1024 * 1024
};

struct touch {
    char kind;
    long day;
    const char *path;
};

struct touches {
    struct buffer text;
    ARRAY(struct touch) list;
};

static long today(void)
{
    return (long)(time(NULL) / DAY_S);
}

static char *path_of(const struct workspace *workspace, const struct digest *command_id)
{
    struct digest_hex name = digest_to_hex(command_id);
    return xformat("%s/" FOLDER_NAME "/%.2s/%.30s", workspace->settings.cache_dir, name.text,
                   name.text + 2);
}

static void touches_read(const char *path, struct touches *touches)
{
    if (file_read(AT_FDCWD, path, FILE_MAX_BYTES, &touches->text) < 0)
        return;
    const char *text = buffer_text(&touches->text), *end = text + touches->text.size;
    for (; text < end; text += strlen(text) + 1) {
        char *rest = NULL;
        long day = *text ? strtol(text + 1, &rest, 10) : 0;
        if (rest && *rest == ' ' && path_is_clean(rest + 1) && day > today() - KEPT_DAYS)
            array_push(&touches->list, (struct touch){ *text, day, rest + 1 });
    }
}

static void touches_clear(struct touches *touches)
{
    buffer_clear(&touches->text);
    free(touches->list.items);
}

void remembered_load(const struct workspace *workspace, const struct digest *command_id, bool all,
                     struct remembered *ret)
{
    auto_free char *path = path_of(workspace, command_id);
    struct touches touches = { 0 };
    touches_read(path, &touches);
    array_each(touch, &touches.list)
        if (all || touch->day > today() - FRESH_DAYS)
            strings_add(touch->kind == 'o'   ? &ret->opened
                        : touch->kind == 'l' ? &ret->listed
                                             : &ret->looked_up,
                        touch->path);
    touches_clear(&touches);
}

static void add_reported(struct touches *touches, const struct tree *tree, char kind,
                         const struct strings *paths)
{
    for (size_t i = 0; i < paths->count && touches->list.count < TOUCHES_MAX; i++) {
        const char *path = paths->items[i];
        if (path_is_clean(path) && tree_serves(tree, path))
            array_push(&touches->list, (struct touch){ kind, today(), path });
    }
}

/* Of equal touches, the newest comes first. */
static int compare_touches(const void *a, const void *b)
{
    const struct touch *left = a, *right = b;
    int order =
        left->kind != right->kind ? left->kind - right->kind : strcmp(left->path, right->path);
    return order ? order : (left->day < right->day) - (left->day > right->day);
}

/* Each new command sweeps one of the 256 folders, which keeps the whole from growing for ever. */
static void remove_old_neighbours(const char *folder)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    size_t first = (size_t)getpid();
    for (size_t i = 0; i < SMALLER(names.count, 4); i++) {
        auto_free char *path = path_join(folder, names.items[(first + i) % names.count]);
        struct stat info;
        if (lstat(path, &info) == 0 && info.st_mtime / DAY_S < today() - KEPT_DAYS)
            unlink(path);
    }
}

void remembered_add(const struct tree *tree, const struct digest *command_id,
                    const struct remembered *touched)
{
    loop_expect_off("remembering what a test touched");
    auto_free char *path = path_of(tree->workspace, command_id), *folder = path_parent(path);
    struct touches touches = { 0 };
    touches_read(path, &touches);
    add_reported(&touches, tree, 'o', &touched->opened);
    add_reported(&touches, tree, 'n', &touched->looked_up);
    add_reported(&touches, tree, 'l', &touched->listed);
    array_sort(&touches.list, compare_touches);
    auto_buffer struct buffer text = { 0 };
    array_each(touch, &touches.list)
        if (touch == touches.list.items || touch->kind != touch[-1].kind ||
            !string_is(touch->path, touch[-1].path)) {
            buffer_format(&text, "%c%ld ", touch->kind, touch->day);
            buffer_add_field(&text, touch->path);
        }
    bool is_same = text.size == touches.text.size &&
                   memcmp(buffer_text(&text), buffer_text(&touches.text), text.size) == 0;
    if (!is_same && folder_make(AT_FDCWD, folder, 0700) == 0)
        (void)file_replace(path, buffer_text(&text), text.size, 0600);
    if (!touches.text.size)
        remove_old_neighbours(folder);
    touches_clear(&touches);
}

void remembered_clear(struct remembered *remembered)
{
    strings_clear(&remembered->opened);
    strings_clear(&remembered->looked_up);
    strings_clear(&remembered->listed);
}
