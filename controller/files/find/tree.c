#include "controller/files/find/tree.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <fcntl.h>
#include <unistd.h>

struct tree *tree_new(const struct workspace *workspace)
{
    struct tree *tree = xalloc(sizeof *tree);
    tree->workspace = workspace;
    return tree;
}

struct tree *tree_from_message(const Rrun__Tree *message, const char *folder)
{
    struct tree *tree = tree_new(NULL);
    tree->is_given = true;
    tree->named_layers = message->layers;
    tree->named_layer_count = message->n_layers;
    message_get_list(message, own_drivers, &tree->own_drivers);
    for (size_t i = 0; i < message->n_entries; i++) {
        struct tree_item *item = arena_new(&tree->arena, struct tree_item, 1);
        struct digest digest = digest_from_bytes(message->entries[i]->digest);
        item->entry = *message->entries[i];
        if (folder)
            item->source = arena_format(&tree->arena, "%s/%s", folder, digest_to_hex(&digest).text);
        array_push(&tree->items, item);
    }
    for (size_t i = 0; i < message->n_requirements; i++)
        array_push(&tree->requirements, message->requirements[i]);
    message_get_list(message, library_folders, &tree->library_folders);
    message_get_list(message, rpath_libraries, &tree->rpath_libraries);
    message_get_list(message, drivers, &tree->drivers);
    message_get_list(message, runpath_folders, &tree->runpath_folders);
    return tree;
}

void tree_set_layers(struct tree *tree, const struct layer_stack *layers)
{
    tree->layers = *layers;
    tree->named_layers = layers_describe(layers, &tree->arena);
    tree->named_layer_count = layers->count;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    HASH_CLEAR(hh, tree->by_path);
    free(tree->unhashed.items);
    free(tree->items.items);
    free(tree->requirements.items);
    strings_clear(&tree->scopes);
    strings_clear(&tree->shallow_scopes);
    path_set_clear(&tree->whole_scopes);
    strings_clear(&tree->library_folders);
    strings_clear(&tree->rpath_libraries);
    strings_clear(&tree->runpath_folders);
    strings_clear(&tree->libraries);
    strings_clear(&tree->programs);
    strings_clear(&tree->drivers);
    strings_clear(&tree->roots);
    strings_clear(&tree->own_drivers);
    strings_clear(&tree->lookups);
    strings_clear(&tree->listings);
    strings_clear(&tree->hints);
    arena_clear(&tree->arena);
    free(tree);
}

void entry_describe(Rrun__Entry *entry, mode_t mode, const struct stamp *stamp)
{
    entry->kind = S_ISDIR(mode)   ? RRUN__ENTRY__KIND__FOLDER
                  : S_ISLNK(mode) ? RRUN__ENTRY__KIND__LINK
                                  : RRUN__ENTRY__KIND__FILE;
    entry->mode = mode & (S_ISDIR(mode) ? 01777 : 0777);
    entry->mtime_ns = stamp->mtime_ns;
    entry->size = S_ISREG(mode) ? stamp->size : 0;
}

struct tree_item *tree_find(const struct tree *tree, const char *path)
{
    struct tree_item *item;
    HASH_FIND_STR(tree->by_path, path, item);
    return item;
}

const struct tree_item *tree_find_sent(const struct tree *tree, const char *path)
{
    const struct tree_item *item = tree_find(tree, path);
    return item || !tree->base ? item : tree_find(tree->base, path);
}

static struct tree_item *new_item(struct tree *tree, const char *path)
{
    struct tree_item *item = arena_new(&tree->arena, struct tree_item, 1);
    rrun__entry__init(&item->entry);
    item->entry.path = bytes_copy(&tree->arena, path);
    HASH_ADD_KEYPTR(hh, tree->by_path, item->entry.path.data, item->entry.path.len, item);
    return item;
}

static void describe(struct tree *tree, struct tree_item *item, const struct fact *fact)
{
    const char *path = text_of(item->entry.path);
    entry_describe(&item->entry, fact->mode, &fact->stamp);
    item->entry.target = bytes_copy(&tree->arena, fact->target);
    item->stamp = fact->stamp;
    item->entry.layer = fact->layer ? fact->layer->kind : RRUN__LAYER__KIND__WORKSPACE;
    const char *source = fact_source(fact);
    item->source = string_is(path, source) ? path : arena_strdup(&tree->arena, source);
}

static void join_group(struct tree *tree, Rrun__Entry *entry, uint32_t group)
{
    for (size_t i = 0; i < entry->n_groups; i++)
        if (entry->groups[i] == group)
            return;
    /* The room doubles whenever the count reaches a power of two. */
    if (!(entry->n_groups & (entry->n_groups - 1))) {
        uint32_t *groups = arena_new(&tree->arena, uint32_t, LARGER(entry->n_groups * 2, 1));
        for (size_t i = 0; i < entry->n_groups; i++)
            groups[i] = entry->groups[i];
        entry->groups = groups;
    }
    entry->groups[entry->n_groups++] = group;
}

struct tree_item *tree_add(struct tree *tree, const struct fact *fact, uint32_t group)
{
    struct tree_item *item = tree_find(tree, fact->path);
    bool is_always_used = !group || (item && !item->entry.n_groups);
    if (!item) {
        item = new_item(tree, fact->path);
        describe(tree, item, fact);
        item->entry.runner_first = tree_leaves_to_runner(tree, fact->path);
    }
    if (is_always_used)
        item->entry.n_groups = 0;
    else
        join_group(tree, &item->entry, group);
    return item;
}

void tree_add_trail(struct tree *tree, const struct trail *trail, uint32_t group)
{
    array_each(step, &trail->steps)
        if (!place_is_kernels(step->fact->path))
            tree_add(tree, step->fact, group);
}

struct tree_item *tree_add_path(struct tree *tree, struct file_facts *facts, const char *path)
{
    auto_trail struct trail trail = facts_follow(facts, path);
    if (trail.error)
        return NULL;
    tree_add_trail(tree, &trail, 0);
    return tree_find(tree, trail.end->path);
}

void tree_put(struct tree *tree, const char *path, const struct fact *fact)
{
    tree->differs = true;
    struct tree_item *item = tree_find(tree, path);
    if (!item)
        item = new_item(tree, path);
    ProtobufCBinaryData own_path = item->entry.path;
    rrun__entry__init(&item->entry);
    item->entry.path = own_path;
    item->entry.kind = RRUN__ENTRY__KIND__GONE;
    if (fact)
        describe(tree, item, fact);
}

bool tree_may_send(const struct tree *tree, const struct fact *fact)
{
    bool is_file = S_ISREG(fact->mode);
    const char *source = fact_source(fact);
    if ((!is_file && !S_ISDIR(fact->mode) && !S_ISLNK(fact->mode)) ||
        fence_withholds(&tree->workspace->fence, fact->path) ||
        (fact->source && (!fact->layer || fact->layer->is_in_place) &&
         fence_withholds(&tree->workspace->fence, source)) ||
        (is_file && fence_is_identity(AT_FDCWD, source, fact->stamp.size))) {
        errno = EPERM;
        return false;
    }
    return !is_file || (fact->mode & 0444) == 0444 || access(source, R_OK) == 0;
}

bool tree_has_root_of(const struct tree *tree, const char *path)
{
    return path_below_any(path, strings_list(&tree->roots));
}

bool tree_serves(const struct tree *tree, const char *path)
{
    return tree_has_root_of(tree, path) || layers_find(&tree->layers, path);
}

const struct file_layer *tree_layer_of(const struct tree *tree, const char *path)
{
    const struct file_layer *layer = layers_find(&tree->layers, path);
    return layer && !tree_has_root_of(tree, path) ? layer : NULL;
}

bool tree_lets_layer_name(const struct tree *tree, const struct file_layer *layer,
                          const struct fact *file)
{
    return !layer || layer_is_installed(layer) || file->layer ||
           tree_has_root_of(tree, file->path) || tree_find_sent(tree, file->path) ||
           (place_is_system(file->path) && !path_below(file->path, "/etc"));
}

bool tree_leaves_to_runner(const struct tree *tree, const char *path)
{
    bool is_shared = string_is(path_name(path), DRM_LIBRARY) && !place_is_for_installing(path) &&
                     !layers_find(&tree->layers, path);
    return (place_is_system(path) || is_shared) && !layers_system(&tree->layers);
}

void tree_add_scope(struct tree *tree, const char *path)
{
    const struct workspace *workspace = tree->workspace;
    bool is_named = strings_contain(&workspace->named_roots, path);
    if (!is_named && (!path[1] || place_is_system(path)))
        return;
    if (path_set_covers(&tree->whole_scopes, path) || strings_contain(&tree->shallow_scopes, path))
        return;
    strings_add(&tree->scopes, path);
    if (!is_named && place_is_wide(path, workspace->fence.home))
        strings_add(&tree->shallow_scopes, path);
    else
        path_set_add(&tree->whole_scopes, path);
}

static bool only_leads_to_roots(const struct tree *tree, const char *path)
{
    bool leads = path_below(tree->workspace->settings.cwd, path);
    array_each(root, &tree->roots)
        leads |= path_below(*root, path) != NULL;
    return leads && !tree_has_root_of(tree, path);
}

/* An earlier test may have deleted a folder, or put a file in its place. */
void tree_seal(struct tree *tree)
{
    for (struct tree_item *item = tree->by_path; item; item = item->hh.next) {
        auto_free char *folder = path_parent(text_of(item->entry.path));
        const struct tree_item *parent = tree_find(tree, folder);
        item->dropped = folder[1] && (!parent || parent->dropped ||
                                      parent->entry.kind != RRUN__ENTRY__KIND__FOLDER);
        if (!item->dropped)
            array_push(&tree->items, item);
        /* The times of /tmp and its like change all day, and each change would cost the runner a
         * new layer. */
        if (only_leads_to_roots(tree, text_of(item->entry.path)))
            item->entry.mtime_ns = 0;
    }
}

static bool recall_digest(const struct tree *tree, struct tree_item *item)
{
    item->entry.digest = (ProtobufCBinaryData){ sizeof item->digest, item->digest.bytes };
    return digests_find(tree->workspace->digests, item->source, &item->stamp, &item->digest);
}

bool tree_recall_digests(struct tree *tree)
{
    array_each(item, &tree->items)
        if ((*item)->entry.kind == RRUN__ENTRY__KIND__FILE && !recall_digest(tree, *item))
            array_push(&tree->unhashed, *item);
    return !tree->unhashed.count;
}

/* A file that cannot be read keeps a digest that nothing matches, so the runner reports it. */
static void hash_item(struct digests *digests, struct tree_item *item)
{
    auto_close int fd = open(item->source, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    struct stamp stamp;
    if (fd >= 0 && digests_read(digests, item->source, fd, &stamp, &item->digest) == 0) {
        item->entry.size = stamp.size;
        item->entry.mtime_ns = stamp.mtime_ns;
    }
}

bool tree_hash_files(struct tree *tree)
{
    const struct workspace *workspace = tree->workspace;
    for (size_t i; !workspace->is_closing && (i = tree->taken_count++) < tree->unhashed.count;) {
        hash_item(workspace->digests, tree->unhashed.items[i]);
        if (++tree->hashed_count == tree->unhashed.count)
            return true;
    }
    return false;
}

/* A message's list has no room to spare, so the groups are gathered anew. */
static void merge_groups(struct tree *tree, Rrun__Entry *given, Rrun__Entry *added)
{
    for (size_t i = 0; added->n_groups && i < given->n_groups; i++)
        join_group(tree, added, given->groups[i]);
    given->n_groups = given->n_groups ? added->n_groups : 0;
    given->groups = added->groups;
}

void tree_seal_given(struct tree *tree)
{
    array_each(given, &tree->items) {
        struct tree_item *added = tree_find(tree, text_of((*given)->entry.path));
        if (added) {
            merge_groups(tree, &(*given)->entry, &added->entry);
            added->dropped = true;
        }
    }
    for (struct tree_item *item = tree->by_path; item; item = item->hh.next) {
        bool is_file = item->entry.kind == RRUN__ENTRY__KIND__FILE;
        /* A layer's files come on demand, which spares reading those of versions that never run. */
        if (item->dropped || (is_file && item->entry.layer))
            continue;
        array_push(&tree->items, item);
        if (is_file && !recall_digest(tree, item))
            hash_item(tree->workspace->digests, item);
    }
}
