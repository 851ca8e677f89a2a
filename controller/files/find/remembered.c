/* One file for each command, in a folder whose name holds the format's version. A record is a
 * letter, the day on which it was last reported, a blank, a path and a NUL. Records are only hints:
 * each path is judged afresh before it is sent, so a damaged file costs time and nothing else. */
#include "controller/files/find/remembered.h"

#include "base/files.h"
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
    RECORDS_MAX = 20000,
    FILE_MAX_BYTES = 16 * 1024 * 1024
};

struct record {
    char kind;
    long day;
    const char *path;
};

struct records {
    struct buffer text;
    ARRAY(struct record) list;
};

static long today(void)
{
    return (long)(time(NULL) / DAY_S);
}

static char *path_of(const struct workspace *workspace, const struct digest *habit)
{
    struct digest_hex name = digest_to_hex(habit);
    return xformat("%s/" FOLDER_NAME "/%.2s/%.30s", workspace->settings.cache_dir, name.text,
                   name.text + 2);
}

static void records_read(const char *path, struct records *records)
{
    if (file_read(AT_FDCWD, path, FILE_MAX_BYTES, &records->text) < 0)
        return;
    const char *text = buffer_text(&records->text), *end = text + records->text.size;
    for (; text < end; text += strlen(text) + 1) {
        char *rest = NULL;
        long day = *text ? strtol(text + 1, &rest, 10) : 0;
        if (rest && *rest == ' ' && path_is_clean(rest + 1) && day > today() - KEPT_DAYS)
            array_push(&records->list, (struct record){ *text, day, rest + 1 });
    }
}

static void records_clear(struct records *records)
{
    buffer_clear(&records->text);
    free(records->list.items);
}

void remembered_load(const struct workspace *workspace, const struct digest *habit, bool all,
                     struct remembered *ret)
{
    auto_free char *path = path_of(workspace, habit);
    struct records records = { 0 };
    records_read(path, &records);
    array_each(record, &records.list)
        if (all || record->day > today() - FRESH_DAYS)
            strings_add(record->kind == 'o'   ? &ret->opened
                        : record->kind == 'l' ? &ret->listed
                                              : &ret->looked_up,
                        record->path);
    records_clear(&records);
}

static void add_reported(struct records *records, const struct inventory *inventory, char kind,
                         const ProtobufCBinaryData *paths, size_t count)
{
    for (size_t i = 0; i < count && records->list.count < RECORDS_MAX; i++) {
        const char *path = text_of(paths[i]);
        if (path_is_clean(path) && inventory_has_root_of(inventory, path))
            array_push(&records->list, (struct record){ kind, today(), path });
    }
}

/* Of equal records, the newest comes first. */
static int compare_records(const void *a, const void *b)
{
    const struct record *left = a, *right = b;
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

void remembered_add(const struct inventory *inventory, const struct digest *habit,
                    const Rrun__FileReport *report)
{
    if (!report->n_opened && !report->n_looked_up && !report->n_listed)
        return;
    auto_free char *path = path_of(inventory->workspace, habit), *folder = path_parent(path);
    struct records records = { 0 };
    records_read(path, &records);
    add_reported(&records, inventory, 'o', report->opened, report->n_opened);
    add_reported(&records, inventory, 'n', report->looked_up, report->n_looked_up);
    add_reported(&records, inventory, 'l', report->listed, report->n_listed);
    array_sort(&records.list, compare_records);
    auto_buffer struct buffer text = { 0 };
    array_each(record, &records.list)
        if (record == records.list.items || record->kind != record[-1].kind ||
            !string_is(record->path, record[-1].path)) {
            buffer_format(&text, "%c%ld ", record->kind, record->day);
            buffer_add_field(&text, record->path);
        }
    bool is_same = text.size == records.text.size &&
                   memcmp(buffer_text(&text), buffer_text(&records.text), text.size) == 0;
    if (!is_same && folder_make(AT_FDCWD, folder, 0700) == 0)
        (void)file_replace(path, buffer_text(&text), text.size, 0600);
    if (!records.text.size)
        remove_old_neighbours(folder);
    records_clear(&records);
}

void remembered_clear(struct remembered *remembered)
{
    strings_clear(&remembered->opened);
    strings_clear(&remembered->looked_up);
    strings_clear(&remembered->listed);
}
