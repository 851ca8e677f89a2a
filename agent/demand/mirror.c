#include "agent/demand/mirror.h"

#include "base/path.h"

enum {
    MET_FILES_MAX = 10000,
    MIRROR_MAX_BYTES = 1024 * 1024 * 1024
};

struct node *mirror_find(const struct mirror *mirror, const char *path)
{
    struct node *node;
    HASH_FIND_STR(mirror->by_path, path, node);
    return node;
}

static struct node *add_node(struct mirror *mirror, struct node *parent, const char *path,
                             const Rrun__Entry *entry)
{
    struct node *node = arena_new(&mirror->arena, struct node, 1);
    rrun__entry__init(&node->entry);
    node->entry.path = bytes_copy(&mirror->arena, path);
    node->entry.kind =
        (unsigned)entry->kind > RRUN__ENTRY__KIND__GONE ? RRUN__ENTRY__KIND__GONE : entry->kind;
    node->entry.mode = entry->mode;
    node->entry.layer = entry->layer;
    node->entry.size = entry->size;
    node->entry.mtime_ns = entry->mtime_ns;
    node->entry.target =
        bytes_copy(&mirror->arena, entry->target.len ? text_of(entry->target) : NULL);
    node->number = (uint32_t)mirror->nodes.count;
    node->place = parent ? (uint32_t)parent->children.count : 0;
    node->parent = parent ? parent : node;
    /* Above the roots there is only the way to them, which comes with every tree. */
    node->complete = !path_below_any(path, strings_list(&mirror->roots));
    pthread_mutex_lock(&mirror->lock);
    array_push(&mirror->nodes, node);
    if (parent)
        array_push(&parent->children, node);
    HASH_ADD_KEYPTR(hh, mirror->by_path, node->entry.path.data, node->entry.path.len, node);
    pthread_mutex_unlock(&mirror->lock);
    return node;
}

static struct node *add_child(struct mirror *mirror, struct node *folder, const char *name,
                              const Rrun__Entry *entry)
{
    auto_free char *path = path_join(text_of(folder->entry.path), name);
    struct node *known = mirror_find(mirror, path);
    return known ? known : add_node(mirror, folder, path, entry);
}

static struct node *find_folder(const struct mirror *mirror, const char *path)
{
    struct node *node = mirror_find(mirror, path);
    return node && node->entry.kind == RRUN__ENTRY__KIND__FOLDER ? node : NULL;
}

bool mirror_learn(struct mirror *mirror, const Rrun__Listing *listing)
{
    if (mirror->arena.total_bytes > MIRROR_MAX_BYTES)
        return false;
    struct node *folder = find_folder(mirror, text_of(listing->folder));
    if (!folder || folder->complete || listing->denied || listing->fault.len)
        return true;
    for (size_t i = 0; i < listing->n_children; i++)
        if (path_is_name(text_of(listing->children[i]->path)))
            add_child(mirror, folder, text_of(listing->children[i]->path), listing->children[i]);
    folder->complete = listing->complete;
    return true;
}

static bool is_on_way_to_root(const struct mirror *mirror, const char *path)
{
    array_each(root, &mirror->roots)
        if (path_below(*root, path) || path_below(path, *root))
            return true;
    return false;
}

/* The overlay looks for each of the tree's folders in this layer too, which must cost no round
 * trip. What an earlier test deleted is hidden here as well. */
void mirror_learn_from_tree(struct mirror *mirror, const struct tree *tree)
{
    if (tree->parts.entries.count >= TREE_LARGE_ENTRIES) {
        array_each(id, &mirror->large_trees)
            if (*id == tree->id)
                return;
        array_push(&mirror->large_trees, tree->id);
    }
    array_each(each, &tree->parts.entries) {
        const Rrun__Entry *entry = *each;
        const char *path = text_of(entry->path);
        if ((entry->kind != RRUN__ENTRY__KIND__FOLDER && entry->kind != RRUN__ENTRY__KIND__GONE) ||
            !is_on_way_to_root(mirror, path))
            continue;
        auto_free char *parent = path_parent(path);
        struct node *folder = find_folder(mirror, parent);
        if (!folder)
            continue;
        struct node *node = add_child(mirror, folder, path_name(path), entry);
        pthread_mutex_lock(&mirror->lock);
        node->was_met = true;
        pthread_mutex_unlock(&mirror->lock);
    }
    array_each(listing, &tree->parts.known)
        mirror_learn(mirror, *listing);
}

bool mirror_meet(struct mirror *mirror, struct node *node)
{
    if (node->was_met || node->entry.kind == RRUN__ENTRY__KIND__GONE ||
        (node->entry.kind == RRUN__ENTRY__KIND__FILE && mirror->met.count >= MET_FILES_MAX))
        return false;
    pthread_mutex_lock(&mirror->lock);
    node->was_met = true;
    array_push(&mirror->met, node);
    pthread_mutex_unlock(&mirror->lock);
    return true;
}

void mirror_set_content(struct mirror *mirror, struct node *node, const Rrun__Entry *entry)
{
    pthread_mutex_lock(&mirror->lock);
    if (entry && !node->was_served) {
        node->has_changed |=
            entry->size != node->entry.size || entry->mtime_ns != node->entry.mtime_ns;
        node->entry.size = entry->size;
        node->entry.mtime_ns = entry->mtime_ns;
    }
    if (entry)
        node->digest = digest_from_bytes(entry->digest);
    node->entry.digest =
        (ProtobufCBinaryData){ entry ? sizeof node->digest : 0, node->digest.bytes };
    pthread_mutex_unlock(&mirror->lock);
}

struct mirror *mirror_new(const struct strings *roots, size_t *held_bytes)
{
    struct mirror *mirror = xalloc(sizeof *mirror);
    pthread_mutex_init(&mirror->lock, NULL);
    mirror->arena.shared_bytes = held_bytes;
    strings_add_all(&mirror->roots, roots);
    add_node(mirror, NULL, "/", &(Rrun__Entry){ .kind = RRUN__ENTRY__KIND__FOLDER, .mode = 0755 })
        ->was_met = true;
    return mirror;
}

void mirror_free(struct mirror *mirror)
{
    HASH_CLEAR(hh, mirror->by_path);
    array_each(node, &mirror->nodes)
        free((*node)->children.items);
    free(mirror->nodes.items);
    free(mirror->met.items);
    free(mirror->large_trees.items);
    strings_clear(&mirror->roots);
    strings_clear(&mirror->ahead.suffixes);
    arena_clear(&mirror->arena);
    free(mirror);
}
