#include "agent/trees/snapshot.h"

struct snapshot snapshot_take(struct tree *tree, const Rrun__Tree *fetched, struct arena *arena)
{
    struct tree *large = tree->base                                 ? tree->base
                         : tree->chosen.count >= TREE_LARGE_ENTRIES ? tree
                                                                    : NULL;
    size_t own_count = large == tree ? 0 : tree->chosen.count;
    const struct tree_parts *parts = &tree->parts;
    size_t fetched_count = fetched ? fetched->n_entries : 0;
    Rrun__Tree *snapshot = arena_new(arena, Rrun__Tree, 1);
    rrun__tree__init(snapshot);
    snapshot->entries = arena_new(arena, Rrun__Entry *, own_count + fetched_count);
    for (size_t i = 0; i < own_count; i++) {
        const Rrun__Entry *entry = tree->chosen.items[i];
        if (!large || entry->kind == RRUN__ENTRY__KIND__FOLDER ||
            !tree_lookup(large, text_of(entry->path)))
            snapshot->entries[snapshot->n_entries++] = entry_copy(entry, arena);
    }
    for (size_t i = 0; i < fetched_count; i++)
        if (!tree_lookup(tree, text_of(fetched->entries[i]->path)))
            snapshot->entries[snapshot->n_entries++] = fetched->entries[i];

    snapshot->requirements = arena_new(arena, Rrun__Requirement *, parts->requirements.count);
    array_each(requirement, &parts->requirements) {
        Rrun__Requirement *copy = arena_copy(arena, *requirement, sizeof **requirement);
        if (!selection_uses(&tree->selection, copy->group))
            copy->group = 0;
        snapshot->requirements[snapshot->n_requirements++] = copy;
    }
    snapshot->layers = arena_new(arena, Rrun__Layer *, parts->layers.count);
    array_each(layer, &parts->layers)
        snapshot->layers[snapshot->n_layers++] = arena_copy(arena, *layer, sizeof **layer);
    message_set_list(snapshot, own_drivers, arena, &parts->own_drivers);
    message_set_list(snapshot, library_folders, arena, &parts->library_folders);
    message_set_list(snapshot, rpath_libraries, arena, &parts->rpath_libraries);
    message_set_list(snapshot, drivers, arena, &parts->drivers);
    message_set_list(snapshot, runpath_folders, arena, &parts->runpath_folders);
    return (struct snapshot){ large ? tree_common_files(large) : NULL, snapshot };
}
