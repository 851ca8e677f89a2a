#include "controller/files/find/collect.h"

#include "base/files.h"
#include "base/loop.h"
#include "base/path.h"
#include "controller/files/find/closure.h"
#include "controller/files/find/drivers.h"
#include "controller/files/find/earlier.h"
#include "controller/files/find/icd.h"
#include "controller/files/find/places.h"
#include "controller/files/find/remembered.h"
#include "controller/files/find/roots.h"
#include "controller/files/find/search.h"
#include "controller/files/find/whose.h"

#include <fcntl.h>
#include <unistd.h>

#define PLUGINS_MAX_BYTES (4ULL << 30)
enum {
    SMALL_FOLDER_FILES = 1000,
    SMALL_FOLDER_BYTES = 64 * 1024 * 1024
};

struct collector {
    struct finder *finder;
    const struct mentions *mentions;
    struct tree *tree;
    bool on_demand;
    Rrun__Exit__Outcome outcome;
    struct error *err;
};

struct folder_size {
    const struct fence *fence;
    uint64_t files, bytes;
};

static int add_working_folder(struct collector *collector)
{
    const char *cwd = collector->mentions->cwd;
    auto_trail struct trail trail = facts_follow(&collector->finder->facts, cwd);
    if (trail.error == ENOENT && collector->mentions->earlier.count) {
        tree_add_trail(collector->tree, &trail, 0);
        tree_add_scope(collector->tree, trail.end->path);
        return 0;
    }
    if (trail.error || !S_ISDIR(trail.end->mode))
        return error_set(collector->err, trail.error ? trail.error : ENOTDIR,
                         "cannot use the working folder %s", cwd);
    if (path_below(trail.end->path, "/dev"))
        return error_set(collector->err, 0,
                         "cannot use the working folder %s, as a test has a /dev of its own\nrun "
                         "it from another folder",
                         cwd);
    tree_add_trail(collector->tree, &trail, 0);
    tree_add_scope(collector->tree, trail.end->path);
    return 0;
}

static int add_program(struct collector *collector, const char *path)
{
    struct finder *finder = collector->finder;
    auto_free char *written = earlier_find(&finder->facts, &collector->mentions->earlier, path);
    auto_trail struct trail trail = facts_follow(&finder->facts, path);
    bool is_missing = trail.error == ENOENT || trail.error == ENOTDIR;
    if (written || (is_missing && place_is_system(path)))
        return closure_add(collector->finder, collector->tree, collector->mentions, path, written,
                           written != NULL, collector->err);
    if (is_missing && trail.steps.count && trail.steps.items[trail.steps.count - 1].is_last)
        return error_set(collector->err, 0, "%s not found\nneeded by the link %s", trail.end->path,
                         path);
    if (is_missing)
        return error_set(collector->err, 0, "%s not found\ncheck that it was built", path);

    collector->outcome = RRUN__EXIT__OUTCOME__NOT_EXECUTABLE;
    if (trail.error || S_ISDIR(trail.end->mode) || access(fact_source(trail.end), X_OK) < 0)
        return error_set(collector->err,
                         trail.error                ? trail.error
                         : S_ISDIR(trail.end->mode) ? EISDIR
                                                    : errno,
                         "cannot execute %s", path);
    if (workspace_check_named(finder->workspace, &finder->facts, "cannot send", path,
                              collector->err) < 0)
        return -1;
    collector->outcome = RRUN__EXIT__OUTCOME__NOT_FOUND;
    return closure_add(collector->finder, collector->tree, collector->mentions, path, NULL, false,
                       collector->err);
}

/* A program or library that the test may start or load. */
static void add_if_loadable(struct collector *collector, const char *path, const struct fact *file)
{
    struct error ignored;
    if (S_ISREG(file->mode) && ((file->mode & 0111) || strstr(path_name(file->path), ".so")))
        (void)closure_add(collector->finder, collector->tree, collector->mentions, path, NULL, true,
                          &ignored);
}

static int add_found(void *context, const char *path, const struct stat *info)
{
    struct collector *collector = context;
    if (collector->tree->workspace->is_closing)
        return -1;
    auto_free char *target = S_ISLNK(info->st_mode) ? file_read_link(AT_FDCWD, path) : NULL;
    struct fact fact = {
        .path = path, .target = target, .mode = info->st_mode, .stamp = stamp_of(info)
    };
    if (!tree_may_send(collector->tree, &fact) || (S_ISLNK(fact.mode) && !target) ||
        (place_is_system(path) && library_is_driver(path_name(path))))
        return FOLDER_SKIP;
    tree_add(collector->tree, &fact, 0);
    return S_ISDIR(fact.mode) && access(path, R_OK | X_OK) == 0 ? FOLDER_ENTER : FOLDER_SKIP;
}

/* Nobody named these files, so the runner's driver and glibc stand. */
static int add_found_unasked(void *context, const char *path, const struct stat *info)
{
    return library_is_driver(path_name(path)) || library_is_glibc(path_name(path))
               ? FOLDER_SKIP
               : add_found(context, path, info);
}

static int measure_found(void *context, const char *path, const struct stat *info)
{
    struct folder_size *size = context;
    if (fence_withholds(size->fence, path))
        return FOLDER_SKIP;
    size->bytes += S_ISREG(info->st_mode) ? (uint64_t)info->st_size : 0;
    return ++size->files > SMALL_FOLDER_FILES || size->bytes > SMALL_FOLDER_BYTES ? -1
                                                                                  : FOLDER_ENTER;
}

/* Gives false if the folder is too large. */
static bool add_small_folder(struct collector *collector, const char *folder, folder_visitor *add)
{
    if (!workspace_may_share(collector->finder->workspace, folder) ||
        (collector->on_demand && tree_has_root_of(collector->tree, folder)))
        return true;
    struct folder_size size = { .fence = &collector->finder->workspace->fence };
    if (folder_walk(AT_FDCWD, folder, measure_found, &size) < 0)
        return false;
    (void)folder_walk(AT_FDCWD, folder, add, collector);
    return true;
}

/* What a test writes over an image's file must not replace the caller's file of that name. */
static bool takes_writes(const struct tree *tree, const struct fact *fact)
{
    return !fact->layer || string_is(fact->source, fact->path) ||
           place_is_wide(fact->path, tree->workspace->fence.home);
}

static void add_named(struct collector *collector, const char *path)
{
    struct tree *tree = collector->tree;
    const struct fact *end = facts_resolve(&collector->finder->facts, path);
    if (!end || strings_contain(&collector->mentions->programs, path))
        return;
    if (!tree_may_send(tree, end)) {
        strings_format(&tree->hints, "%s was not sent: %s", path,
                       errno == EPERM ? "it is hidden" : strerror(errno));
        return;
    }
    const char *name = path_name(end->path);
    if (place_is_system(end->path) && (library_is_glibc(name) || library_is_driver(name)))
        return;
    tree_add_path(tree, &collector->finder->facts, path);
    if (takes_writes(tree, end))
        tree_add_scope(tree, end->path);
    add_if_loadable(collector, path, end);
    if (S_ISDIR(end->mode) && !end->layer && !add_small_folder(collector, end->path, add_found))
        strings_format(&tree->hints, "the folder %s is too large to be sent unasked; pass %s %s",
                       end->path, collector->on_demand ? "--root" : "--send", end->path);
}

/* A library that the test will load by its path, or by a bare name. A test can write a manifest,
 * so what one names is sent only if it is a library. */
static void add_loaded(struct collector *collector, const char *name)
{
    struct finder *finder = collector->finder;
    struct tree *tree = collector->tree;
    bool is_in_cache = false;
    auto_free char *path = name[0] == '/' ? xstrdup(name)
                           : library_is_driver(name)
                               ? NULL
                               : search_by_name(finder, collector->mentions, name, &is_in_cache);
    const struct fact *file = path ? facts_resolve(&finder->facts, path) : NULL;
    if (!file || !S_ISREG(file->mode) || !tree_may_send(tree, file) ||
        !loader_read(&finder->loader, file->path) || library_is_glibc(path_name(file->path)) ||
        (place_is_system(file->path) && library_is_driver(path_name(file->path))))
        return;
    struct error ignored;
    (void)closure_add(finder, tree, collector->mentions, path, NULL, true, &ignored);
    if (place_is_system(file->path) || file->layer)
        return;
    strings_add_new(&tree->libraries, path);
    auto_free char *folder = path_parent(path);
    if (is_in_cache)
        strings_add_new(&tree->library_folders, folder);
}

static void follow_manifest(struct collector *collector, const char *path)
{
    struct file_facts *facts = &collector->finder->facts;
    struct icd_libraries named = { 0 };
    icd_read_manifest(collector->finder, collector->mentions->cwd, path, &named);
    /* It may be a link into its package. */
    const struct fact *file = facts_resolve(facts, path);
    if ((named.drivers.count || named.layers.count) && tree_may_send(collector->tree, file))
        tree_add_path(collector->tree, facts, path);
    array_each(name, &named.layers)
        add_loaded(collector, *name);
    array_each(name, &named.drivers) {
        add_loaded(collector, *name);
        const struct fact *driver = **name == '/' ? facts_resolve(facts, *name) : NULL;
        if (driver && !place_is_system(driver->path) && tree_find(collector->tree, driver->path))
            strings_add_new(&collector->tree->drivers, driver->path);
    }
    strings_clear(&named.drivers);
    strings_clear(&named.layers);
}

/* For what a variable names: the file, and the libraries that it or a folder's manifests name. */
static void add_reached_files(struct collector *collector, const char *path)
{
    const struct fact *end = path[0] == '/' ? facts_resolve(&collector->finder->facts, path) : NULL;
    auto_strings struct strings manifests = { 0 };
    if (!end || (S_ISREG(end->mode) && strstr(path_name(end->path), ".so")))
        add_loaded(collector, path);
    if (end && S_ISREG(end->mode) && tree_may_send(collector->tree, end)) {
        add_named(collector, path);
        strings_add(&manifests, path);
    } else if (end && S_ISDIR(end->mode) && !place_is_system(end->path) && !end->layer &&
               !strings_contain(&collector->mentions->searched, end->path)) {
        icd_list_manifests(path, &manifests);
    }
    array_each(manifest, &manifests)
        follow_manifest(collector, *manifest);
}

static void add_reached_folder(struct collector *collector, const char *path)
{
    struct tree *tree = collector->tree;
    const struct fact *end = path[0] == '/' ? facts_resolve(&collector->finder->facts, path) : NULL;
    if (!end || !S_ISDIR(end->mode) || place_is_system(end->path) || !tree_may_send(tree, end))
        return;
    if (end->layer) {
        if (takes_writes(tree, end) && !strings_contain(&collector->mentions->searched, end->path))
            tree_add_scope(tree, end->path);
        return;
    }
    /* The runner's own driver is in its folder of that name. An older agent would let a root there
     * hide it. */
    bool is_searched = strings_contain(&collector->mentions->searched, end->path);
    if (is_searched && driver_is_installed_at(end->path))
        return;
    /* With nothing on demand, a root would only hide the runner's folder. */
    if (!collector->on_demand ||
        !roots_add_reached(collector->finder, tree, path, "a variable names it")) {
        tree_add_path(tree, &collector->finder->facts, path);
        (void)add_small_folder(collector, end->path, add_found_unasked);
    }
    if (!is_searched)
        tree_add_scope(tree, end->path);
}

static void add_output(struct collector *collector, const char *path)
{
    auto_trail struct trail trail = facts_follow(&collector->finder->facts, path);
    if (trail.error != ENOENT || fence_hides(&collector->finder->workspace->fence, trail.end->path))
        return;
    auto_free char *parent = path_parent(trail.end->path);
    struct file_facts *facts = &collector->finder->facts;
    if (!S_ISDIR(facts_get_own(facts, parent)->mode))
        return; /* only a layer has that folder */
    tree_add_trail(collector->tree, &trail, 0);
    if (takes_writes(collector->tree, facts_get(facts, parent)))
        tree_add_scope(collector->tree, parent);
    tree_add_scope(collector->tree, trail.end->path);
}

static int add_sent(struct collector *collector, const char *path)
{
    if (workspace_check_named(collector->finder->workspace, &collector->finder->facts,
                              "cannot send", path, collector->err) < 0)
        return -1;
    const struct fact *end = facts_resolve(&collector->finder->facts, path);
    if (!tree_may_send(collector->tree, end) ||
        (tree_add_path(collector->tree, &collector->finder->facts, path),
         S_ISDIR(end->mode) && !collector->tree->base &&
             folder_walk(AT_FDCWD, end->path, add_found, collector) < 0))
        return error_set(collector->err, errno, "cannot send %s", path);
    tree_add_scope(collector->tree, end->path);
    add_if_loadable(collector, path, end);
    return 0;
}

/* A path that no person named must lie below a root or in a layer, with no link on the way. */
static const struct fact *add_guessed(struct collector *collector, const char *path)
{
    struct tree *tree = collector->tree;
    const struct fact *fact = facts_get(&collector->finder->facts, path);
    auto_free char *parent = path_parent(path);
    const struct fact *folder = facts_resolve(&collector->finder->facts, parent);
    if (fact->error || !folder || !string_is(folder->path, parent) ||
        !(fact->layer || (tree_has_root_of(tree, path) && !library_is_driver(path_name(path)))) ||
        tree_find_sent(tree, path) || !tree_may_send(tree, fact))
        return NULL;
    tree_add_path(tree, &collector->finder->facts, parent);
    tree_add(tree, fact, 0);
    return fact;
}

/* Without lookups, the links that lead to a file must be there beforehand too. */
static void add_links_in(struct collector *collector, const char *folder)
{
    auto_strings struct strings names = { 0 };
    if (tree_has_root_of(collector->tree, folder))
        (void)folder_list(AT_FDCWD, folder, &names);
    for (size_t i = 0; i < SMALLER(names.count, SMALL_FOLDER_FILES); i++) {
        const struct fact *fact =
            facts_get_child(&collector->finder->facts, folder, names.items[i]);
        if (fact->target)
            add_guessed(collector, fact->path);
    }
}

static void add_remembered(struct collector *collector)
{
    struct tree *tree = collector->tree;
    struct remembered remembered = { 0 };

    remembered_load(tree->workspace, &collector->mentions->command_id, !collector->on_demand,
                    &remembered);
    array_each(path, &remembered.opened)
        add_guessed(collector, *path);
    if (collector->on_demand) {
        strings_add_all(&tree->lookups, &remembered.looked_up);
        strings_add_all(&tree->listings, &remembered.listed);
    } else {
        array_each(path, &remembered.listed)
            add_links_in(collector, *path);
        array_each(path, &remembered.looked_up)
            if (facts_get(&collector->finder->facts, *path)->target)
                add_guessed(collector, *path);
    }
    remembered_clear(&remembered);
}

static void add_plugins_in(struct collector *collector, const char *folder, uint64_t *bytes)
{
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, folder, &names);
    array_each(name, &names) {
        if ((!string_ends_with(*name, ".so") && !strstr(*name, ".so.")) || library_is_glibc(*name))
            continue;
        const struct fact *fact = facts_get_child(&collector->finder->facts, folder, *name);
        if (!S_ISDIR(fact->mode) && *bytes + fact->stamp.size <= PLUGINS_MAX_BYTES &&
            add_guessed(collector, fact->path))
            *bytes += fact->stamp.size;
    }
}

/* For a runner that fetches nothing on demand: a library often loads its neighbours by name. */
static void add_plugins(struct collector *collector)
{
    auto_strings struct strings folders = { 0 };
    array_each(library, &collector->tree->libraries) {
        const struct fact *file = facts_resolve(&collector->finder->facts, *library);
        auto_free char *folder = file ? path_parent(file->path) : NULL;
        if (folder)
            strings_add_new(&folders, folder);
    }
    uint64_t bytes = 0;
    array_each(folder, &folders)
        add_plugins_in(collector, *folder, &bytes);
}

/* A loader would pass over a driver that it cannot load, and the test might then skip itself. */
static int add_driver(struct collector *collector)
{
    const struct file_layer *driver = layers_driver(&collector->tree->layers);
    for (size_t i = 0; driver && i < driver->loaded.count; i++)
        if (closure_add(collector->finder, collector->tree, collector->mentions,
                        driver->loaded.items[i], NULL, i > 0, collector->err) < 0)
            return -1;
    return 0;
}

static int add_all(struct collector *collector)
{
    loop_expect_off("finding a test's files");
    const struct mentions *mentions = collector->mentions;
    roots_add_workspace(collector->finder, collector->tree, mentions);
    if (add_working_folder(collector) < 0)
        return -1;
    __attribute__((cleanup(whose_end))) struct layered_look look;
    whose_begin(&look, collector->finder, collector->tree, mentions);
    array_each(path, &mentions->programs)
        if (add_program(collector, *path) < 0)
            return -1;
    roots_add_prefixes(collector->finder, collector->tree);
    if (add_driver(collector) < 0)
        return -1;
    array_each(path, &mentions->send)
        if (add_sent(collector, *path) < 0)
            return -1;
    array_each(path, &mentions->named)
        add_named(collector, *path);
    array_each(path, &mentions->outputs)
        add_output(collector, *path);
    array_each(path, &mentions->reached)
        add_reached_files(collector, *path);
    /* A library whose folder is a root already would not bring its prefix. */
    roots_add_prefixes(collector->finder, collector->tree);
    array_each(path, &mentions->reached)
        add_reached_folder(collector, *path);
    add_remembered(collector);
    if (!collector->on_demand)
        add_plugins(collector);
    closure_add_drm(collector->finder, collector->tree, mentions);
    drivers_warn_on_search_path(collector->finder, collector->tree, mentions);
    collector->outcome = RRUN__EXIT__OUTCOME__FAULT;
    array_each(folder, &mentions->earlier)
        if (earlier_add(collector->tree, &collector->finder->facts, *folder, collector->err) < 0)
            return -1;
    return 0;
}

struct tree *collect(struct finder *finder, const struct mentions *mentions,
                     const struct tree *base, bool on_demand, Rrun__Exit__Outcome *ret_outcome,
                     struct error *err)
{
    struct collector collector = {
        finder, mentions, tree_new(finder->workspace), on_demand, RRUN__EXIT__OUTCOME__NOT_FOUND,
        err
    };
    collector.tree->base = base;
    tree_set_layers(collector.tree, &mentions->layers);
    if (add_all(&collector) == 0) {
        tree_seal(collector.tree);
        return collector.tree;
    }
    *ret_outcome = collector.outcome;
    tree_free(collector.tree);
    return NULL;
}

struct tree *collect_base(struct finder *finder, const struct mentions *mentions)
{
    struct error ignored;
    struct collector collector = { finder, mentions, tree_new(finder->workspace), .err = &ignored };
    array_each(path, &mentions->sent_folders)
        if (add_sent(&collector, *path) < 0) {
            tree_free(collector.tree);
            return NULL;
        }
    tree_seal(collector.tree);
    return collector.tree;
}

int collect_beneath(struct tree *tree, const struct mentions *mentions, struct error *err)
{
    struct finder finder = { .workspace = tree->workspace };
    struct layered_look look;
    tree->layers = mentions->layers;
    tree->last_group = (uint32_t)tree->requirements.count;
    whose_begin(&look, &finder, tree, mentions);
    int result = add_driver(&(struct collector){ &finder, mentions, tree, .err = err });
    whose_end(&look);
    finder_clear(&finder);
    tree_seal_given(tree);
    return result;
}
