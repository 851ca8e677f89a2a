#include "agent/records/archive.h"

#include "agent/records/entry.h"
#include "agent/records/prune.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/units.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <uthash.h>

enum {
    LOG_MAX_BYTES = 4 * 1024 * 1024,
    FILE_MAX_BYTES = 256 * 1024 * 1024,
    SHARED_PARTS = 2,
    PART_KEYS_CHARS = SHARED_PARTS * ENTRY_KEY_CHARS
};

struct archive {
    const char *state_dir;
    struct store *store;
    _Atomic uint64_t size_bytes, age_ms;
    /* Since the last pruning: what failures have added, and whether a log was begun. */
    _Atomic uint64_t added_bytes;
    atomic_bool has_new_log;

    pthread_mutex_t log_lock; /* for the rest */
    int log_fd;               /* the file in passed/ that is being added to */
    int64_t log_hour;
    struct entry_key shared[64]; /* some of the parts that it holds already */
    struct entry_key common[8];  /* the latest large ones, which small ones must not push out */
    uint64_t common_count, common_bytes;
};

struct archive *archive_new(const char *state_dir, struct store *store)
{
    struct archive *archive = xalloc(sizeof *archive);
    *archive =
        (struct archive){ state_dir, store, .log_lock = PTHREAD_MUTEX_INITIALIZER, .log_fd = -1 };
    return archive;
}

void archive_set_limits(struct archive *archive, uint64_t size_bytes, uint64_t age_ms)
{
    archive->size_bytes = size_bytes;
    archive->age_ms = age_ms;
}

void archive_free(struct archive *archive)
{
    fd_close(&archive->log_fd);
    free(archive);
}

static struct record_limits limits_of(const struct archive *archive)
{
    return record_limits_split(archive->size_bytes, archive->age_ms);
}

/* It is opened for each use, since an admin may delete it at any time. */
static int open_folder(const struct archive *archive)
{
    loop_expect_off("using the records");
    auto_free char *path = path_join(archive->state_dir, "records");
    if (!archive->size_bytes || folder_make(AT_FDCWD, path, 0700) < 0)
        return -1;
    auto_close int fd = folder_open(AT_FDCWD, path);
    bool is_whole = fd >= 0 && folder_make(fd, "failed", 0700) == 0 &&
                    folder_make(fd, "files", 0700) == 0 && folder_make(fd, "passed", 0700) == 0;
    return is_whole ? fd_take(&fd) : -1;
}

bool archive_wants_pruning(const struct archive *archive)
{
    return archive->added_bytes || archive->has_new_log;
}

void archive_prune(struct archive *archive)
{
    uint64_t added_bytes = atomic_exchange(&archive->added_bytes, 0);
    bool has_new_log = atomic_exchange(&archive->has_new_log, false);
    struct record_limits limits = limits_of(archive);
    auto_close int dir_fd = limits.failed_bytes ? open_folder(archive) : -1;
    if (dir_fd >= 0)
        records_prune_if_due(dir_fd, added_bytes, has_new_log, limits);
}

static char *held_name(const struct object *object)
{
    return xformat("files/%s", object_name(object).text);
}

static bool write_at(int dir_fd, const char *name, const struct buffer *content,
                     struct timespec when)
{
    auto_close int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd >= 0 && fd_write_all(fd, content->data, content->size) == 0 &&
           futimens(fd, (struct timespec[]){ when, when }) == 0;
}

/* Gives how many bytes were not held before. */
static uint64_t hold_file(struct archive *archive, int dir_fd, const Rrun__Entry *entry,
                          struct timespec when)
{
    struct object object = entry_object(entry);
    auto_free char *name = held_name(&object), *stamp = xformat("%s" USED_SUFFIX, name);
    struct error ignored;
    if (!write_at(dir_fd, stamp, &(struct buffer){ 0 }, when) ||
        object_is_intact(&object, dir_fd, name))
        return 0;
    unlinkat(dir_fd, name, 0);
    return store_link(archive->store, &object, dir_fd, name, &ignored) == 0 ? object.size : 0;
}

/* Files that would push out all other records stay only as long as the cache keeps them. */
static uint64_t hold_files(struct archive *archive, int dir_fd, const Rrun__Tree *own,
                           const struct common_files *common, struct timespec when)
{
    ARRAY(const Rrun__Entry *) files = { 0 };
    size_t common_count = common ? common->count : 0;
    uint64_t total = 0, added = 0;
    for (size_t i = 0; i < common_count + (own ? own->n_entries : 0); i++) {
        const Rrun__Entry *entry =
            i < common_count ? common->entries[i] : own->entries[i - common_count];
        if (entry_has_content(entry)) {
            array_push(&files, entry);
            total += disk_charge(entry->size);
        }
    }
    if (total <= limits_of(archive).failed_bytes / 4 * 3)
        array_each(file, &files)
            added += hold_file(archive, dir_fd, *file, when);
    free(files.items);
    return added;
}

/* Packed messages that follow each other unpack as one. */
bool archive_add_failure(struct archive *archive, Rrun__Record *record,
                         const struct common_files *common)
{
    auto_close int dir_fd = open_folder(archive);
    if (dir_fd < 0)
        return false;
    auto_buffer struct buffer packed = { 0 }, file = { 0 };
    if (common)
        buffer_add(&packed, common->packed.data, common->packed.size);
    message_pack(&record->base, &packed);
    entry_add(&file, text_of(record->job), packed.data, packed.size);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    auto_free char *name = xformat("failed/%s", text_of(record->job));
    uint64_t added =
        disk_charge(file.size) + hold_files(archive, dir_fd, record->tree, common, now);
    bool stored = write_at(dir_fd, name, &file, now);
    archive->added_bytes += added;
    return stored;
}

static bool has_room(int log_fd, uint64_t max_bytes)
{
    struct stat info;
    return log_fd >= 0 && fstat(log_fd, &info) == 0 && info.st_nlink &&
           (uint64_t)info.st_size < max_bytes;
}

static bool open_log(struct archive *archive)
{
    uint64_t max_bytes = SMALLER(LOG_MAX_BYTES, limits_of(archive).passed_bytes / 4 + 1);
    int64_t hour = time(NULL) / 3600;
    /* A large tree does not count, or each pass would start a log and write the tree again. */
    if (hour == archive->log_hour &&
        has_room(archive->log_fd, max_bytes + SMALLER(archive->common_bytes, FILE_MAX_BYTES / 2)))
        return true;
    auto_close int dir_fd = open_folder(archive);
    if (dir_fd < 0)
        return false;
    memset(archive->shared, 0, sizeof archive->shared);
    memset(archive->common, 0, sizeof archive->common);
    archive->common_bytes = 0;
    archive->log_hour = hour;
    for (unsigned number = 0;; number++) {
        auto_free char *name = xformat("passed/%" PRId64 "-%04u", hour, number);
        fd_close(&archive->log_fd);
        archive->log_fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (archive->log_fd < 0)
            return false;
        if (has_room(archive->log_fd, max_bytes))
            break;
    }
    if (lseek(archive->log_fd, 0, SEEK_END) == 0)
        archive->has_new_log = true;
    return true;
}

/* Adds the part to `file` unless the log has it, and its key to `keys`. */
static void share_part(struct archive *archive, const struct buffer *part, struct buffer *file,
                       struct buffer *keys)
{
    struct entry_key key = entry_key_of_content(part->data, part->size);
    struct entry_key *slot =
        &archive->shared[strtoull(key.text, NULL, 16) % COUNT_OF(archive->shared)];
    if (!string_is(slot->text, key.text))
        entry_add(file, key.text, part->data, part->size);
    *slot = key;
    buffer_add(keys, key.text, ENTRY_KEY_CHARS);
}

/* The same for the files of a large tree, which are packed already. */
static void share_common(struct archive *archive, const struct common_files *common,
                         struct buffer *file, struct buffer *keys)
{
    struct entry_key key = entry_key_of_content(&common->digest, sizeof common->digest);
    buffer_add(keys, key.text, ENTRY_KEY_CHARS);
    for (size_t i = 0; i < COUNT_OF(archive->common); i++)
        if (string_is(archive->common[i].text, key.text))
            return;
    entry_add(file, key.text, common->packed.data, common->packed.size);
    archive->common[archive->common_count++ % COUNT_OF(archive->common)] = key;
    archive->common_bytes += common->packed.size;
}

/* One write, so that it does not mix with another agent's. */
static bool write_to_log(struct archive *archive, const struct buffer *entries)
{
    if (write(archive->log_fd, entries->data, entries->size) == (ssize_t)entries->size)
        return true;
    fd_close(&archive->log_fd);
    return false;
}

/* Jobs share their fingerprint, and often their files, so these make two entries of their own.
 * The job's entry starts with their keys. */
static bool add_to_log(struct archive *archive, Rrun__Record *record, const struct buffer *runner,
                       const struct common_files *common)
{
    if (!open_log(archive))
        return false;
    Rrun__Record own = *record, files = RRUN__RECORD__INIT;
    files.tree = own.tree;
    own.tree = NULL;
    auto_buffer struct buffer file = { 0 }, content = { 0 }, second = { 0 };
    message_pack(&files.base, &second);
    if (common) {
        share_common(archive, common, &file, &content);
        buffer_add(&second, runner->data, runner->size);
    } else {
        share_part(archive, runner, &file, &content);
    }
    share_part(archive, &second, &file, &content);
    message_pack(&own.base, &content);
    entry_add(&file, text_of(record->job), content.data, content.size);
    return write_to_log(archive, &file);
}

bool archive_add_pass(struct archive *archive, Rrun__Record *record, const struct buffer *runner,
                      const struct common_files *common)
{
    loop_expect_off("recording a job");
    pthread_mutex_lock(&archive->log_lock);
    bool stored = add_to_log(archive, record, runner, common);
    pthread_mutex_unlock(&archive->log_lock);
    return stored;
}

static int read_pass(const struct buffer *file, const char *job, struct buffer *packed,
                     struct error *err)
{
    struct entry_content own, part;
    int found = entry_find(file, job, &own, err);
    if (found <= 0 || own.size < PART_KEYS_CHARS)
        return SMALLER(found, 0);
    for (size_t i = 0; i < SHARED_PARTS; i++) {
        if ((found = entry_find(file, own.data + i * ENTRY_KEY_CHARS, &part, err)) <= 0)
            return found;
        buffer_add(packed, part.data, part.size);
    }
    buffer_add(packed, own.data + PART_KEYS_CHARS, own.size - PART_KEYS_CHARS);
    return 1;
}

static int read_entry(const struct buffer *file, const char *key, struct buffer *packed,
                      struct error *err)
{
    struct entry_content entry;
    int found = entry_find(file, key, &entry, err);
    if (found > 0)
        buffer_add(packed, entry.data, entry.size);
    return found;
}

static struct entry_key key_of_cases(const char *job)
{
    struct entry_key key;
    snprintf(key.text, sizeof key.text, "%s+", job);
    return key;
}

static int read_cases(const struct buffer *file, const char *job, struct buffer *packed,
                      struct error *err)
{
    return read_entry(file, key_of_cases(job).text, packed, err);
}

typedef int entry_reader(const struct buffer *file, const char *job, struct buffer *packed,
                         struct error *err);

/* Looks in the job's file among the failures, and then in the logs. */
static int find_packed(int dir_fd, const char *job, entry_reader *in_failure, entry_reader *in_log,
                       struct buffer *packed, struct error *err)
{
    auto_free char *name = xformat("failed/%s", job);
    auto_buffer struct buffer file = { 0 };
    int found = file_read(dir_fd, name, FILE_MAX_BYTES, &file) < 0
                    ? 0
                    : in_failure(&file, job, packed, err);

    auto_close int passed_fd = folder_open(dir_fd, "passed");
    auto_strings struct strings logs = { 0 };
    (void)folder_list(passed_fd, ".", &logs);
    for (size_t i = logs.count; found == 0 && i--;) {
        buffer_consume(&file, file.size);
        if (file_read(passed_fd, logs.items[i], FILE_MAX_BYTES, &file) == 0)
            found = in_log(&file, job, packed, err);
    }
    return found;
}

static bool is_job_name(const char *job)
{
    return path_is_name(job) && strlen(job) < ENTRY_KEY_CHARS;
}

/* They lie with a failure, to last as long as it does. */
void archive_add_cases(struct archive *archive, const char *job, Rrun__Case **cases, size_t count)
{
    auto_close int dir_fd = is_job_name(job) ? open_folder(archive) : -1;
    if (dir_fd < 0)
        return;
    Rrun__Record part = RRUN__RECORD__INIT;
    part.cases = cases;
    part.n_cases = count;
    auto_buffer struct buffer packed = { 0 }, entry = { 0 }, failure = { 0 };
    message_pack(&part.base, &packed);
    entry_add(&entry, key_of_cases(job).text, packed.data, packed.size);
    auto_free char *name = xformat("failed/%s", job);
    auto_close int fd = openat(dir_fd, name, O_WRONLY | O_APPEND | O_CLOEXEC);
    struct error ignored;
    if (fd < 0) {
        pthread_mutex_lock(&archive->log_lock);
        if (open_log(archive))
            (void)write_to_log(archive, &entry);
        pthread_mutex_unlock(&archive->log_lock);
    } else if (file_read(dir_fd, name, FILE_MAX_BYTES, &failure) == 0 &&
               read_cases(&failure, job, &packed, &ignored) == 0 &&
               fd_write_all(fd, entry.data, entry.size) == 0) {
        archive->added_bytes += entry.size;
    }
}

static void find_cases(int dir_fd, const char *job, Rrun__Record *record, struct arena *arena)
{
    const Rrun__Cases *cases = record->start ? record->start->cases : NULL;
    auto_buffer struct buffer packed = { 0 };
    struct error ignored;
    if (!cases || cases->only || record->n_cases ||
        find_packed(dir_fd, job, read_cases, read_cases, &packed, &ignored) <= 0)
        return;
    const Rrun__Record *part =
        message_unpack(&rrun__record__descriptor, packed.data, packed.size, arena, &ignored);
    if (part) {
        record->cases = part->cases;
        record->n_cases = part->n_cases;
    }
}

struct folder_place {
    size_t index;
    UT_hash_handle hh;
};

/* A job's own files follow the common ones, and both may have a folder. It then stands where it
 * comes first, as the job saw it. */
static void merge_folders(Rrun__Tree *tree, struct arena *arena)
{
    struct folder_place *folders = NULL, *folder;
    size_t kept = 0;
    for (size_t i = 0; i < tree->n_entries; i++) {
        Rrun__Entry *entry = tree->entries[i];
        const char *path = text_of(entry->path);
        HASH_FIND_STR(folders, path, folder);
        size_t index = folder ? folder->index : kept++;
        tree->entries[index] = entry;
        if (!folder && entry->kind == RRUN__ENTRY__KIND__FOLDER) {
            folder = arena_copy(arena, &(struct folder_place){ index }, sizeof *folder);
            HASH_ADD_KEYPTR(hh, folders, path, strlen(path), folder);
        }
    }
    HASH_CLEAR(hh, folders);
    tree->n_entries = kept;
}

Rrun__Record *archive_find(struct archive *archive, const char *job, struct arena *arena,
                           struct error *err)
{
    if (!archive->size_bytes) {
        error_format(err, 0, "this runner keeps no records\nits config sets records-size to 0");
        return NULL;
    }
    auto_buffer struct buffer packed = { 0 };
    auto_close int dir_fd = is_job_name(job) ? open_folder(archive) : -1;
    int found = dir_fd >= 0 ? find_packed(dir_fd, job, read_entry, read_pass, &packed, err) : 0;
    Rrun__Record *record =
        found > 0 ? message_unpack(&rrun__record__descriptor, packed.data, packed.size, arena, err)
                  : NULL;
    if (record)
        find_cases(dir_fd, job, record, arena);
    if (record && record->tree)
        merge_folders(record->tree, arena);
    if (record && time(NULL) - record->ended_s <= (int64_t)(archive->age_ms / 1000))
        return record;
    if (record || found == 0)
        error_format(err, 0,
                     "there is no record of job %s\ncheck the job and the host; this runner keeps "
                     "records for %s, up to %s",
                     job, units_show_time(archive->age_ms).text,
                     units_show_size(archive->size_bytes).text);
    return NULL;
}

/* The cache can lose a file that is held, as when two agents received it at once. */
static void restore(struct archive *archive, const struct object *object)
{
    auto_free char *name = held_name(object);
    auto_close int dir_fd = open_folder(archive);
    auto_close int fd = dir_fd < 0 ? -1 : openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
    struct incoming incoming = INCOMING_INIT;
    struct error ignored;
    if (fd < 0)
        return;
    char chunk[64 * 1024];
    ssize_t size;
    while ((size = read(fd, chunk, sizeof chunk)) > 0 &&
           store_write(archive->store, &incoming, chunk, (size_t)size, &ignored) == 0)
        continue;
    if (size == 0)
        (void)store_commit(archive->store, &incoming, object, &ignored);
    else
        store_abandon(archive->store, &incoming);
}

int archive_open_file(struct archive *archive, const Rrun__Entry *entry)
{
    struct object object = entry_object(entry);
    store_spare(archive->store, &object.digest, true);
    int fd = store_open_object(archive->store, &object);
    if (fd < 0) {
        restore(archive, &object);
        fd = store_open_object(archive->store, &object);
    }
    store_spare(archive->store, &object.digest, false);
    return fd;
}
