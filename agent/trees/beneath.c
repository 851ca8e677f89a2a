#include "agent/trees/beneath.h"

#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"
#include "proto/driver_names.h"

#include <fcntl.h>
#include <stdlib.h>
#include <uthash.h>

/* The places in a prefix where vendors keep libraries. A toolkit has too many files to walk. */
#define LIBRARIES "{,*/,lib*/*/,*/lib*/,lib*/*-linux-gnu/*/}lib*.so*"
#define COMPANIONS                                                                                 \
    "{{,bin/,*/bin/}nvidia-*,{,etc/,share/}{vulkan/icd.d/*.json,OpenCL/vendors/*.icd}}"
enum {
    LINKS_MAX = 8
};

/* It does not change once it is in the table. */
struct survey {
    char *folder;
    struct strings drivers, companions;
    UT_hash_handle hh;
};

struct surveys {
    pthread_mutex_t lock;
    struct survey *by_folder;
};

/* One of the runner's folders that the tree hides. */
struct hidden {
    const char *path;
    const char *seen_at; /* where that path leads in the test's view */
    struct loader *loader;
    bool is_replaced; /* the job brings a driver */
    struct strings files;
};

struct surveys *surveys_new(void)
{
    struct surveys *surveys = xalloc(sizeof *surveys);
    pthread_mutex_init(&surveys->lock, NULL);
    return surveys;
}

void surveys_free(struct surveys *surveys)
{
    struct survey *survey = surveys->by_folder;
    HASH_CLEAR(hh, surveys->by_folder);
    for (struct survey *next; survey; survey = next) {
        next = survey->hh.next;
        free(survey->folder);
        strings_clear(&survey->drivers);
        strings_clear(&survey->companions);
        free(survey);
    }
    free(surveys);
}

static const struct survey *survey_of(struct surveys *surveys, const char *folder)
{
    struct survey *survey;
    pthread_mutex_lock(&surveys->lock);
    HASH_FIND_STR(surveys->by_folder, folder, survey);
    if (!survey) {
        auto_strings struct strings libraries = { 0 };
        survey = xalloc(sizeof *survey);
        survey->folder = xstrdup(folder);
        pattern_find(folder, LIBRARIES, &libraries);
        array_each(path, &libraries)
            if (library_is_driver(path_name(*path)))
                strings_add(&survey->drivers, *path);
        pattern_find(folder, COMPANIONS, &survey->companions);
        HASH_ADD_KEYPTR(hh, surveys->by_folder, survey->folder, strlen(folder), survey);
    }
    pthread_mutex_unlock(&surveys->lock);
    return survey;
}

/* The tree's folder that a graft is or leads to, as /opt/rocm leads to /opt/rocm-6.2, or NULL. */
static const char *folder_of(const struct tree *tree, const char *graft)
{
    const Rrun__Entry *entry = tree_lookup(tree, graft);
    for (int i = 0; entry && entry->kind == RRUN__ENTRY__KIND__LINK && i < LINKS_MAX; i++) {
        auto_free char *parent = path_parent(text_of(entry->path)),
                       *target = path_join(parent, text_of(entry->target));
        if (string_ends_with(target, "/"))
            target[strlen(target) - 1] = 0;
        entry = tree_lookup(tree, target);
    }
    return entry && entry->kind == RRUN__ENTRY__KIND__FOLDER ? text_of(entry->path) : NULL;
}

static void add_if_hidden(struct hidden *hidden, const char *path)
{
    const char *rest = path && path_is_clean(path) ? path_below(path, hidden->path) : NULL;
    if (rest && *rest)
        strings_add_new(&hidden->files, path);
}

static void add_by_name(struct hidden *hidden, const char *name, const char *folder)
{
    auto_free char *path = loader_search(hidden->loader, name, (const char *[]){ folder, NULL });
    if (!path && !strchr(name, '/'))
        path = loader_search_system(hidden->loader, name);
    add_if_hidden(hidden, path);
}

static void add_drivers(struct hidden *hidden, const struct survey *survey)
{
    auto_strings struct strings manifests = { 0 };
    array_each(path, &survey->drivers)
        if (!(hidden->is_replaced && library_goes_with_driver(path_name(*path))))
            add_if_hidden(hidden, *path);
    if (hidden->is_replaced)
        return;
    /* Whatever is installed as an OpenCL platform is a driver, under any name. */
    pattern_find("/etc/OpenCL/vendors", "*.icd", &manifests);
    array_each(path, &manifests) {
        auto_free char *line = file_read_line(AT_FDCWD, *path);
        if (line && *string_trim(line))
            add_by_name(hidden, string_trim(line), "/");
    }
}

/* The list grows as it is read, and so takes in what those libraries need in turn. */
static void add_needs(struct hidden *hidden)
{
    for (size_t i = 0; i < hidden->files.count; i++) {
        const struct elf_file *library = loader_read(hidden->loader, hidden->files.items[i]);
        auto_free char *folder = path_parent(hidden->files.items[i]);
        for (size_t j = 0; library && j < library->needs.count; j++)
            add_by_name(hidden, library->needs.items[j].name, folder);
    }
}

static void show(struct selection *selection, const struct hidden *hidden, const char *path)
{
    const char *rest = path_below(path, hidden->path);
    auto_free char *seen_at = path_join(hidden->seen_at, rest);
    for (size_t i = 0; i < selection->beneath.count; i += 2)
        if (string_is(selection->beneath.items[i], seen_at))
            return;
    if (*rest) {
        strings_add(&selection->beneath, seen_at);
        strings_add(&selection->beneath, path);
    }
}

static void look_beneath(struct selection *selection, struct hidden *hidden,
                         const struct survey *survey)
{
    add_drivers(hidden, survey);
    bool has_driver = hidden->files.count;
    /* The programs were let start because the runner has these. */
    array_each(path, &selection->from_runner)
        add_if_hidden(hidden, *path);
    add_needs(hidden);
    if (has_driver)
        strings_add_all(&hidden->files, &survey->companions);
    array_each(path, &hidden->files) {
        /* If the caller has no such folder, the whole of it shows, with the driver's data. */
        auto_free char *folder = path_parent(*path);
        show(selection, hidden, folder);
        show(selection, hidden, *path);
        if (library_is_driver(path_name(*path)))
            strings_add_new(&selection->driver_folders, folder);
    }
}

void beneath_find(struct tree *tree, struct surveys *surveys, struct loader *loader)
{
    array_each(graft, &tree->selection.grafts) {
        struct hidden hidden = { *graft, folder_of(tree, *graft), loader,
                                 tree->parts.driver != NULL };
        struct stat info;
        if (hidden.seen_at && stat(*graft, &info) == 0 && S_ISDIR(info.st_mode))
            look_beneath(&tree->selection, &hidden, survey_of(surveys, *graft));
        strings_clear(&hidden.files);
    }
}
