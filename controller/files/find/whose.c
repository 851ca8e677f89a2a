#include "controller/files/find/whose.h"

#include "base/fd.h"
#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/places.h"
#include "controller/files/find/roots.h"
#include "proto/driver_names.h"

#include <dirent.h>
#include <stdlib.h>

static const struct fact *get_from_layer(struct finder *finder, const struct file_layer *layer,
                                         const char *path)
{
    bool is_new;
    struct fact *fact = facts_place(finder_facts_of(finder, layer), path, &is_new);
    if (!is_new)
        return fact;
    struct arena *arena = &finder_facts_of(finder, layer)->arena;
    struct stat info;
    auto_close int fd = layer_open(layer, path, &info);
    fact->error = fd < 0 ? errno : 0;
    auto_free char *target = fd >= 0 && S_ISLNK(info.st_mode) ? file_read_link(fd, "") : NULL,
                   *source = layer_locate(layer, path);
    fact->layer = layer;
    fact->source = arena_strdup(arena, source);
    if (fd >= 0) {
        fact->mode = info.st_mode;
        fact->stamp = stamp_of(&info);
        auto_free char *seen = target ? layer_link_target(layer, target) : NULL;
        fact->target = seen ? arena_strdup(arena, seen) : NULL;
    }
    return fact;
}

/* A folder of the image may be a link on this machine, and what lies behind it is then here. */
static const struct fact *get_from_caller(struct layered_look *look, const char *path)
{
    struct file_facts *facts = &look->finder->facts;
    const struct fact *own = facts_get_own(facts, path);
    auto_free char *parent = path_parent(path), *real = own->error ? NULL : realpath(parent, NULL);
    if (!real || string_is(real, parent))
        return own;
    struct fact *moved = arena_copy(&facts->arena, own, sizeof *own);
    auto_free char *source = path_join(real, path_name(path));
    moved->source = arena_strdup(&facts->arena, source);
    return moved;
}

static bool is_in_workspace(struct layered_look *look, const char *path)
{
    const struct tree_item *item = tree_find(look->tree, path);
    if (tree_has_root_of(look->tree, path) || path_below_any(path, strings_list(&look->sent)) ||
        (item && !item->entry.layer && string_is(item->source, path)))
        return true;
    const char *name = path_below(path, look->cwd);
    const struct fact *own = name && path_is_name(name) && !place_is_system(path)
                                 ? facts_get_own(&look->finder->facts, path)
                                 : NULL;
    return own && S_ISREG(own->mode);
}

/* The folders above a layer's place are on neither side. */
static const struct fact *get_way_to_layer(struct layered_look *look, const char *path)
{
    const struct layer_stack *stack = &look->tree->layers;
    for (size_t i = 0; i < stack->count && path[1]; i++) {
        const char *rest = path_below(stack->items[i]->at, path);
        if (!rest || !*rest)
            continue;
        struct arena *arena = &look->finder->facts.arena;
        const char *copy = arena_strdup(arena, path);
        struct fact folder = { .path = copy, .layer = stack->items[i], .mode = S_IFDIR | 0755 };
        folder.source = stack->items[i]->source;
        return arena_copy(arena, &folder, sizeof folder);
    }
    return NULL;
}

/* Images have empty folders such as /mnt and /workspace for the user's files. */
static bool is_mount_point(const struct fact *fact)
{
    if (!S_ISDIR(fact->mode) || !fact->path[1] || string_is(fact->source, fact->path))
        return false;
    DIR *folder = opendir(fact->source);
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)) && !path_is_name(entry->d_name))
        continue;
    if (folder)
        closedir(folder);
    return !entry;
}

static const struct fact *get(void *context, const char *path)
{
    struct layered_look *look = context;
    const struct file_layer *layer = layers_find(&look->tree->layers, path);
    const struct fact *fact = get_way_to_layer(look, path);
    if (fact)
        return fact;
    if (!layer || is_in_workspace(look, path))
        return facts_get_own(&look->finder->facts, path);
    fact = get_from_layer(look->finder, layer, path);
    bool is_missing = fact->error == ENOENT || fact->error == ENOTDIR;
    if (place_is_system(path) || !(is_missing || is_mount_point(fact)))
        return fact;
    const struct fact *own = get_from_caller(look, path);
    return own->error && !is_missing ? fact : own;
}

static bool may_lead(void *context, const struct fact *link, const struct fact *end)
{
    return tree_lets_layer_name(((struct layered_look *)context)->tree, link->layer, end);
}

static const char *locate(void *context, const char *path)
{
    const struct fact *file = facts_resolve(&((struct layered_look *)context)->finder->facts, path);
    return file ? fact_source(file) : NULL;
}

/* One file of another version would break a driver, so a system has all of a family or none. */
static void list_own_drivers(struct finder *finder, struct tree *tree)
{
    for (const struct driver_family *family = driver_families; family->name; family++)
        for (const char *const *name = family->markers; *name && !family->matches_kernel; name++) {
            auto_free char *path = loader_search_system(&finder->loader, *name);
            if (path && facts_resolve(&finder->facts, path)->layer)
                strings_add_new(&tree->own_drivers, family->name);
        }
}

void whose_begin(struct layered_look *look, struct finder *finder, struct tree *tree,
                 const struct mentions *mentions)
{
    *look = (struct layered_look){ 0 };
    if (!tree->layers.count)
        return;
    *look = (struct layered_look){ finder, tree, mentions->cwd };
    array_each(path, &mentions->send) {
        const struct fact *sent = facts_resolve(&finder->facts, *path);
        if (!sent || !tree_may_send(tree, sent))
            continue;
        strings_add(&look->sent, sent->path);
        /* This machine's /lib may be a link where the image's is a folder. */
        tree_add_path(tree, &finder->facts, place_is_system(*path) ? sent->path : *path);
    }
    /* A driver may have the path of its prefix compiled in. */
    const struct file_layer *driver = layers_driver(&tree->layers);
    if (driver && driver->is_in_place && !place_is_system(driver->source))
        (void)roots_add_reached(finder, tree, driver->source, "the prefix of --driver");
    finder->facts.look = (struct facts_look){ get, may_lead, look };
    loader_redirect(&finder->loader, locate, look);
    for (size_t i = 0; i < tree->layers.count; i++)
        tree_add_path(tree, &finder->facts, tree->layers.items[i]->at);
    if (layers_system(&tree->layers))
        list_own_drivers(finder, tree);
}

void whose_end(struct layered_look *look)
{
    if (!look->finder)
        return;
    look->finder->facts.look = (struct facts_look){ 0 };
    loader_redirect(&look->finder->loader, NULL, NULL);
    strings_clear(&look->sent);
}
