#include "agent/trees/tree.h"

#include "base/loop.h"
#include "base/path.h"
#include "proto/driver_names.h"

#include <uthash.h>

struct tree_node {
    const Rrun__Entry *entry;
    struct tree_node *first_child, *next;
    UT_hash_handle hh;
};

static struct tree_node *find_node(const struct tree *tree, const char *path)
{
    struct tree_node *node;
    HASH_FIND_STR(tree->by_path, path, node);
    return node;
}

static bool is_driver(const struct tree *tree, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    return entry->kind == RRUN__ENTRY__KIND__FILE &&
           (library_entry(path_name(path)) || strings_contain(&tree->parts.drivers, path));
}

void tree_index(struct tree *tree)
{
    loop_expect_off("indexing a tree");
    struct tree_node *node = tree->nodes = xalloc(tree->selection.entries.count * sizeof *node);
    for (size_t i = 0; i < tree->selection.entries.count; i++, node++) {
        node->entry = tree->parts.entries.items[tree->selection.entries.items[i]];
        array_push(&tree->chosen, node->entry);
        if (is_driver(tree, node->entry))
            array_push(&tree->drivers, node->entry);
        auto_free char *folder = path_parent(text_of(node->entry->path));
        struct tree_node *parent = find_node(tree, folder);
        if (parent) {
            node->next = parent->first_child;
            parent->first_child = node;
        }
        HASH_ADD_KEYPTR(hh, tree->by_path, node->entry->path.data, node->entry->path.len, node);
    }
    for (size_t i = 0; tree->base && i < tree->base->drivers.count; i++)
        array_push(&tree->drivers, tree->base->drivers.items[i]);
}

const Rrun__Entry *tree_lookup(const struct tree *tree, const char *path)
{
    const struct tree_node *node = find_node(tree, path);
    return node ? node->entry : tree->base ? tree_lookup(tree->base, path) : NULL;
}

void tree_list(const struct tree *tree, const char *folder, struct strings *paths)
{
    if (tree->base)
        tree_list(tree->base, folder, paths);
    const struct tree_node *node = find_node(tree, folder);
    for (node = node ? node->first_child : NULL; node; node = node->next)
        if (!tree->base || !tree_lookup(tree->base, text_of(node->entry->path)))
            strings_add(paths, text_of(node->entry->path));
}

bool tree_is_intact(const struct tree *tree)
{
    return layer_is_intact(tree->layer, tree->chosen.items, tree->chosen.count) &&
           (!tree->base || tree_is_intact(tree->base));
}

static int compare_objects(const void *a, const void *b)
{
    return memcmp(a, b, OBJECT_KEY_BYTES);
}

bool tree_has_object(struct tree *tree, const Rrun__Entry *entry)
{
    pthread_mutex_lock(&tree->lock);
    if (!tree->objects.count) {
        array_each(own, &tree->chosen)
            array_push(&tree->objects, entry_object(*own));
        array_sort(&tree->objects, compare_objects);
    }
    pthread_mutex_unlock(&tree->lock);
    struct object object = entry_object(entry);
    return tree->objects.count && bsearch(&object, tree->objects.items, tree->objects.count,
                                          sizeof object, compare_objects);
}

/* Packing writes to a message, and other threads read the entries, so it is given copies. */
static void pack_common(const struct tree *tree, struct common_files *common)
{
    auto_arena struct arena arena = { 0 };
    Rrun__Tree list = RRUN__TREE__INIT;
    list.entries = arena_new(&arena, Rrun__Entry *, tree->chosen.count);
    array_each(entry, &tree->chosen)
        list.entries[list.n_entries++] = entry_copy(*entry, &arena);
    Rrun__Record record = RRUN__RECORD__INIT;
    record.tree = &list;
    message_pack(&record.base, &common->packed);
    common->entries = tree->chosen.items;
    common->count = tree->chosen.count;
    common->digest = digest_of(common->packed.data, common->packed.size);
}

const struct common_files *tree_common_files(struct tree *tree)
{
    loop_expect_off("packing a tree");
    pthread_mutex_lock(&tree->lock);
    if (!tree->common.packed.size)
        pack_common(tree, &tree->common);
    pthread_mutex_unlock(&tree->lock);
    return &tree->common;
}

void tree_clear(struct tree *tree)
{
    struct tree_parts *parts = &tree->parts;
    free(parts->entries.items);
    free(parts->requirements.items);
    free(parts->known.items);
    free(parts->layers.items);
    strings_clear(&parts->own_drivers);
    strings_clear(&parts->roots);
    strings_clear(&parts->drivers);
    strings_clear(&parts->library_folders);
    strings_clear(&parts->rpath_libraries);
    strings_clear(&parts->runpath_folders);
    selection_clear(&tree->selection);
    HASH_CLEAR(hh, tree->by_path);
    free(tree->nodes);
    free(tree->chosen.items);
    free(tree->drivers.items);
    free(tree->borrowed.items);
    free(tree->objects.items);
    buffer_clear(&tree->common.packed);
    free(tree->reason);
}
