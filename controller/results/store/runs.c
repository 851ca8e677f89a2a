#include "controller/results/store/runs.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>

enum {
    ID_MAX_BYTES = 200,
    DEFAULT_KEEP_RUNS = 50,
    DEFAULT_KEEP_S = 3600
};

char *runs_id_of(const char *name)
{
    auto_buffer struct buffer id = { 0 };
    for (const char *c = name; *c; c++) {
        bool plain = isalnum((uint8_t)*c) || (c > name && strchr("._-+@=,", *c));
        buffer_format(&id, plain ? "%c" : "%%%02X", (uint8_t)*c);
    }
    if (id.size <= ID_MAX_BYTES)
        return xstrdup(buffer_text(&id));
    struct digest digest = digest_of(name, strlen(name));
    return xformat("%.*s-%.16s", ID_MAX_BYTES, id.data, digest_to_hex(&digest).text);
}

struct dated_run {
    const char *id;
    int64_t used_ns; /* when a call last began in it */
};

struct dated_runs {
    struct strings names;
    ARRAY(struct dated_run) newest_first;
};

static int compare_newest_first(const void *left, const void *right)
{
    const struct dated_run *a = left, *b = right;
    return a->used_ns == b->used_ns ? strcmp(b->id, a->id) : a->used_ns < b->used_ns ? 1 : -1;
}

static void dated_runs_load(struct dated_runs *runs, const char *state_folder)
{
    loop_expect_off("listing the stored runs");
    auto_free char *parent = state_folder ? path_join(state_folder, "runs") : NULL;
    auto_close int parent_fd = parent ? folder_open(AT_FDCWD, parent) : -1;
    if (parent_fd < 0 || folder_list(parent_fd, ".", &runs->names) < 0)
        return;
    for (size_t i = 0; i < runs->names.count; i++) {
        auto_free char *journals = path_join(runs->names.items[i], "journal");
        struct stat info;
        if (fstatat(parent_fd, journals, &info, 0) == 0)
            array_push(&runs->newest_first,
                       (struct dated_run){ runs->names.items[i], file_time_ns(info.st_mtim) });
    }
    array_sort(&runs->newest_first, compare_newest_first);
}

static void dated_runs_clear(struct dated_runs *runs)
{
    strings_clear(&runs->names);
    free(runs->newest_first.items);
}

void runs_list(const char *state_folder, struct strings *ids)
{
    struct dated_runs runs = { 0 };
    dated_runs_load(&runs, state_folder);
    array_each(run, &runs.newest_first)
        strings_add(ids, run->id);
    dated_runs_clear(&runs);
}

void runs_prune(const char *state_folder, size_t keep)
{
    struct dated_runs runs = { 0 };
    dated_runs_load(&runs, state_folder);
    int64_t recent_ns = keep ? INT64_MAX : (time(NULL) - DEFAULT_KEEP_S) * INT64_C(1000000000);
    for (size_t i = keep ? keep : DEFAULT_KEEP_RUNS; i < runs.newest_first.count; i++) {
        const struct dated_run *run = &runs.newest_first.items[i];
        if (run->used_ns > recent_ns)
            continue;
        /* Each call that writes to a run holds a shared lock on its folder. */
        auto_free char *folder = xformat("%s/runs/%s", state_folder, run->id);
        auto_close int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            (void)folder_remove(AT_FDCWD, folder);
    }
    dated_runs_clear(&runs);
}

static bool run_open(struct run *run, const char *folder)
{
    auto_strings struct strings names = { 0 };
    auto_free char *journals = path_join(folder, "journal");
    if (folder_list(AT_FDCWD, journals, &names) < 0 || !(run->folder = realpath(folder, NULL)))
        return false;
    run->id = xstrdup(path_name(run->folder));
    for (size_t i = 0; i < names.count; i++)
        if (string_ends_with(names.items[i], ".jsonl"))
            strings_format(&run->journals, "%s/journal/%s", run->folder, names.items[i]);
    return true;
}

static bool run_open_id(struct run *run, const char *state_folder, const char *id)
{
    if (!state_folder || !path_is_name(id))
        return false;
    auto_free char *folder = xformat("%s/runs/%s", state_folder, id);
    return run_open(run, folder);
}

int run_find(struct run *run, const char *state_folder, const char *which, struct error *err)
{
    if (which) {
        auto_free char *id = runs_id_of(which);
        if (run_open_id(run, state_folder, id) || run_open_id(run, state_folder, which) ||
            run_open(run, which))
            return 0;
        if (!string_is(which, "last"))
            return error_set(err, 0, "there is no run '%s'\n'rrun runs' lists them", which);
    }
    auto_strings struct strings ids = { 0 };
    runs_list(state_folder, &ids);
    if (ids.count && run_open_id(run, state_folder, ids.items[0]))
        return 0;
    return error_set(err, 0,
                     "no run is stored in %s\n"
                     "'rrun test' stores one; pass the same --home as you gave to that",
                     state_folder ? state_folder : "a state folder");
}

void run_clear(struct run *run)
{
    free(run->id);
    free(run->folder);
    free(run->rest);
    strings_clear(&run->journals);
    *run = (struct run){ 0 };
}

static int read_journal(FILE *file, const char *prefix, size_t *skipped, event_visitor *visit,
                        void *context, struct error *err)
{
    auto_free char *line = NULL;
    size_t capacity = 0;
    __attribute__((cleanup(event_parser_clear))) struct event_parser parser = { 0 };
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0 && line[size - 1] == '\n';) {
        if (skipped && string_after(line, prefix)) {
            ++*skipped;
            continue;
        }
        const json_t *event = event_parse(&parser, line, (size_t)size);
        if (event_is(event, "start") && event_number(event, "format") > RUN_FORMAT)
            return error_set(err, 0, "rrun %s wrote it, in a newer format\nupgrade rrun to read it",
                             event_text(event, "version"));
        if (json_is_object(event))
            visit(context, event);
    }
    return ferror(file) ? error_set(err, errno, "reading failed") : 0;
}

static int read_except(const struct run *run, const char *prefix, size_t *skipped,
                       event_visitor *visit, void *context, struct error *err)
{
    loop_expect_off("reading a run");
    for (size_t i = 0; i < run->journals.count + (run->rest != NULL); i++) {
        const char *path = i < run->journals.count ? run->journals.items[i] : run->rest;
        FILE *file = fopen(path, "re");
        if (!file)
            return error_set(err, errno, "cannot read %s", path);
        int result = read_journal(file, prefix, skipped, visit, context, err);
        (void)fclose(file);
        if (result < 0)
            return error_context(err, "cannot read run %s", run->id);
    }
    return 0;
}

int run_read(const struct run *run, size_t *passes, event_visitor *visit, void *context,
             struct error *err)
{
    return read_except(run, EVENT_PASS_PREFIX, passes, visit, context, err);
}

int run_read_others(const struct run *run, event_visitor *visit, void *context, struct error *err)
{
    return read_except(run, EVENT_RESULT_PREFIX, &(size_t){ 0 }, visit, context, err);
}

char *run_log_path(const struct run *run, const json_t *event, const char *key)
{
    const char *name = path_name(event_text(event, key));
    return run->folder && path_is_name(name) ? xformat("%s/logs/%s", run->folder, name) : NULL;
}
