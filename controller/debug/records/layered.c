#include "controller/debug/records/layered.h"

#include "base/path.h"
#include "controller/files/find/places.h"
#include "proto/layers.h"

#include <stdlib.h>

static bool is_of_kind(const Rrun__Entry *entry, Rrun__Layer__Kind kind)
{
    /* These stood in for what the runner's system lacked. */
    return entry->layer == kind || (kind == RRUN__LAYER__KIND__SYSTEM && entry->runner_first);
}

/* A folder stays if it leads to something that does. */
static void drop_entries(Rrun__Tree *tree, Rrun__Layer__Kind kind, bool only_without_bytes,
                         struct arena *arena)
{
    struct path_set parents = { 0 };
    Rrun__Entry **end = arena_new(arena, Rrun__Entry *, tree->n_entries) + tree->n_entries,
                **first = end;
    for (size_t i = tree->n_entries; i--;) {
        Rrun__Entry *entry = tree->entries[i];
        bool has_no_bytes = entry->kind == RRUN__ENTRY__KIND__FILE && !entry->digest.len;
        if (is_of_kind(entry, kind) && (has_no_bytes || !only_without_bytes) &&
            !path_set_has(&parents, text_of(entry->path)))
            continue;
        auto_free char *parent = path_parent(text_of(entry->path));
        path_set_add(&parents, parent);
        *--first = entry;
    }
    tree->entries = first;
    tree->n_entries = (size_t)(end - first);
    path_set_clear(&parents);
}

/* `layer` may be NULL. The kinds are numbered from the lowest up. */
static void put_layer(Rrun__Start *start, Rrun__Tree *tree, Rrun__Layer__Kind kind,
                      Rrun__Layer *layer, struct arena *arena)
{
    Rrun__Layer **list = arena_new(arena, Rrun__Layer *, start->n_layers + 1);
    size_t count = 0, i = 0;
    for (; i < start->n_layers && start->layers[i]->kind > kind; i++)
        list[count++] = start->layers[i];
    if (layer)
        list[count++] = layer;
    for (; i < start->n_layers; i++)
        if (start->layers[i]->kind != kind)
            list[count++] = start->layers[i];
    start_set_layers(start, list, count, arena);
    /* Packing writes to a message, and the tree is packed on another thread than the Start. */
    tree->layers = arena_new(arena, Rrun__Layer *, count);
    for (tree->n_layers = 0; tree->n_layers < count; tree->n_layers++)
        tree->layers[tree->n_layers] = arena_copy(arena, list[tree->n_layers], sizeof **list);
}

/* What the old driver needed may now be missing. Those requirements stay in the list all the same,
 * since its length bounds the numbers of groups. */
static void excuse_drivers_requirements(Rrun__Tree *tree, struct arena *arena)
{
    tree->requirements =
        arena_copy(arena, tree->requirements, tree->n_requirements * sizeof(void *));
    for (size_t i = 0; i < tree->n_requirements; i++) {
        Rrun__Requirement **slot = &tree->requirements[i];
        if (path_below(text_of((*slot)->needed_by), DRIVER_FOLDER)) {
            *slot = arena_copy(arena, *slot, sizeof **slot);
            (*slot)->lenient = true;
        }
    }
}

static void replace_layer(Rrun__Start *start, Rrun__Tree *tree, Rrun__Layer__Kind kind,
                          Rrun__Layer *layer, struct arena *arena)
{
    drop_entries(tree, kind, false, arena);
    put_layer(start, tree, kind, layer, arena);
    if (kind == RRUN__LAYER__KIND__SYSTEM)
        tree->n_requirements = tree->n_own_drivers = 0;
    else
        excuse_drivers_requirements(tree, arena);
}

static bool is_same(const Rrun__Layer *recorded, const struct file_layer *layer)
{
    if (!recorded || !layer)
        return !recorded && !layer;
    return layer->id ? string_is(layer->id, text_of(recorded->id))
                     : string_is(layer->handle, text_of(recorded->handle));
}

static bool is_asked_for(const struct planner *planner, const char *name)
{
    const Rrun__Variable *variable = environment_find(planner_environment(planner), name);
    return variable && variable->layer > RRUN__VARIABLE__LAYER__CALLER;
}

/* With its own OCL_ICD_VENDORS or the like, the job would keep the driver that it had. */
static void yield_to_driver(const struct planner *planner, const struct file_layer *driver,
                            Rrun__Start *start, struct arena *arena)
{
    array_each(setting, &driver->environment) {
        auto_free char *name = xstrndup(*setting, strcspn(*setting, "="));
        if (!string_is(name, "LD_LIBRARY_PATH") && !is_asked_for(planner, name))
            replay_drop_variable(start, name, arena);
    }
}

/* The job's LD_LIBRARY_PATH, for a driver's needs. A record comes from a runner, so it must not
 * lead to the user's own folders. */
static Rrun__Variable *installed_folders(const Rrun__Start *start, struct arena *arena)
{
    auto_strings struct strings folders = { 0 }, installed = { 0 };
    for (size_t i = 0; i < start->n_environment; i++)
        if (string_is(text_of(start->environment[i]->name), "LD_LIBRARY_PATH"))
            strings_split(&folders, text_of(start->environment[i]->value), ":;");
    array_each(folder, &folders)
        if (path_is_clean(*folder) && place_is_for_installing(*folder))
            strings_add(&installed, *folder);
    auto_free char *value = strings_join(&installed, ":");
    return variable_new(arena, "LD_LIBRARY_PATH", value, RRUN__VARIABLE__LAYER__OPTION, "");
}

/* With no `chosen` layers, the recorded ones stay whatever the call names. */
static struct inputs *files_in(struct planner *planner, const struct layer_stack *chosen,
                               Rrun__Start *start, const Rrun__Tree *recorded, const char *spool,
                               struct arena *arena)
{
    struct call_layers *layers = planner_layers(planner);
    struct layer_stack named = chosen ? *chosen : (struct layer_stack){ 0 }, served = { 0 };
    Rrun__Layer **messages = layers_describe(&named, arena);
    Rrun__Tree *tree = arena_copy(arena, recorded, sizeof *recorded);
    for (size_t i = 0, next = 0; i < LAYER_AXES; i++) {
        struct layer_axis axis = call_layers_axis(layers, i);
        const Rrun__Layer *old = layers_find_kind(start->layers, start->n_layers, axis.kind);
        bool is_layer = next < named.count && named.items[next]->kind == axis.kind;
        Rrun__Layer *message = is_layer ? messages[next] : NULL;
        const struct file_layer *layer = is_layer ? named.items[next++] : NULL;
        /* A folder may have been built anew, so one that is named is taken as it is now. */
        if (chosen && axis.values->count && (!is_same(old, layer) || (layer && layer->is_in_place)))
            replace_layer(start, tree, axis.kind, message, arena);
        else if (old && (layer || (layer = call_layers_recall(layers, old))))
            drop_entries(tree, axis.kind, true, arena);
        if (layer)
            layers_push(&served, layer);
    }
    if (layers_driver(&named))
        yield_to_driver(planner, layers_driver(&named), start, arena);
    const struct workspace *workspace = planner_workspace(planner);
    struct environment environment = { 0 };
    array_push(&environment.variables, installed_folders(start, arena));
    struct inputs_request request = { workspace->settings.cwd, .environment = &environment,
                                      .layers = served };
    struct inputs *inputs = inputs_from_tree_in(workspace, &request, tree, spool);
    free(environment.variables.items);
    return inputs;
}

struct inputs *replay_files(struct planner *planner, const char *const *vary, Rrun__Start *start,
                            const Rrun__Tree *recorded, const char *spool, struct arena *arena)
{
    struct layer_stack chosen = call_layers_choose(planner_layers(planner), vary);
    return files_in(planner, &chosen, start, recorded, spool, arena);
}

struct inputs *replay_files_in_scope(enum replay_scope scope, struct planner *planner,
                                     Rrun__Start *start, const Rrun__Tree *recorded,
                                     const char *spool, struct arena *arena)
{
    return scope == CALL_OVERRIDES ? replay_files(planner, NULL, start, recorded, spool, arena)
                                   : files_in(planner, NULL, start, recorded, spool, arena);
}

void replay_take_layer(Rrun__Start *start, Rrun__Tree *tree, Rrun__Layer__Kind kind,
                       const Rrun__Record *from, struct arena *arena)
{
    const Rrun__Tree *other = from->tree;
    replace_layer(start, tree, kind,
                  (Rrun__Layer *)layers_find_kind(from->start->layers, from->start->n_layers, kind),
                  arena);
    struct path_set paths = { 0 };
    Rrun__Entry **entries = arena_new(arena, Rrun__Entry *, tree->n_entries + other->n_entries);
    for (size_t i = 0; i < tree->n_entries; i++)
        path_set_add(&paths, text_of((entries[i] = tree->entries[i])->path));
    tree->entries = entries;
    for (size_t i = 0; i < other->n_entries; i++)
        if (is_of_kind(other->entries[i], kind) &&
            !path_set_has(&paths, text_of(other->entries[i]->path)))
            entries[tree->n_entries++] = other->entries[i];
    path_set_clear(&paths);
    if (kind != RRUN__LAYER__KIND__SYSTEM)
        return;
    tree->requirements = other->requirements;
    tree->n_requirements = other->n_requirements;
    tree->own_drivers = other->own_drivers;
    tree->n_own_drivers = other->n_own_drivers;
}
