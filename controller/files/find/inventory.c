#include "controller/files/find/inventory.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <fcntl.h>
#include <unistd.h>

struct inventory *inventory_new(struct workspace *workspace)
{
    struct inventory *inventory = xalloc(sizeof *inventory);
    inventory->workspace = workspace;
    inventory->reading.fd = -1;
    return inventory;
}

void inventory_free(struct inventory *inventory)
{
    if (!inventory)
        return;
    HASH_CLEAR(hh, inventory->by_path);
    fd_close(&inventory->reading.fd);
    free(inventory->items.items);
    free(inventory->requirements.items);
    strings_clear(&inventory->scopes);
    strings_clear(&inventory->shallow_scopes);
    path_set_clear(&inventory->whole_scopes);
    strings_clear(&inventory->library_folders);
    strings_clear(&inventory->rpath_libraries);
    strings_clear(&inventory->runpath_folders);
    strings_clear(&inventory->libraries);
    strings_clear(&inventory->programs);
    strings_clear(&inventory->roots);
    strings_clear(&inventory->lookups);
    strings_clear(&inventory->listings);
    strings_clear(&inventory->hints);
    arena_clear(&inventory->arena);
    free(inventory);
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

struct item *inventory_find(const struct inventory *inventory, const char *path)
{
    struct item *item;
    HASH_FIND_STR(inventory->by_path, path, item);
    return item;
}

const struct item *inventory_find_sent(const struct inventory *inventory, const char *path)
{
    const struct item *item = inventory_find(inventory, path);
    return item || !inventory->base ? item : inventory_find(inventory->base, path);
}

static struct item *new_item(struct inventory *inventory, const char *path)
{
    struct item *item = arena_new(&inventory->arena, struct item, 1);
    rrun__entry__init(&item->entry);
    item->entry.path = bytes_copy(&inventory->arena, path);
    HASH_ADD_KEYPTR(hh, inventory->by_path, item->entry.path.data, item->entry.path.len, item);
    return item;
}

static void describe(struct inventory *inventory, struct item *item, const struct fact *fact)
{
    const char *path = text_of(item->entry.path);
    entry_describe(&item->entry, fact->mode, &fact->stamp);
    item->entry.target = bytes_copy(&inventory->arena, fact->target);
    item->stamp = fact->stamp;
    item->source = string_is(path, fact->path) ? path : arena_strdup(&inventory->arena, fact->path);
}

static void join_group(struct inventory *inventory, Rrun__Entry *entry, uint32_t group)
{
    for (size_t i = 0; i < entry->n_groups; i++)
        if (entry->groups[i] == group)
            return;
    /* The room doubles whenever the count reaches a power of two. */
    if (!(entry->n_groups & (entry->n_groups - 1))) {
        uint32_t *groups = arena_new(&inventory->arena, uint32_t, LARGER(entry->n_groups * 2, 1));
        for (size_t i = 0; i < entry->n_groups; i++)
            groups[i] = entry->groups[i];
        entry->groups = groups;
    }
    entry->groups[entry->n_groups++] = group;
}

struct item *inventory_add(struct inventory *inventory, const struct fact *fact, uint32_t group)
{
    struct item *item = inventory_find(inventory, fact->path);
    bool is_always_used = !group || (item && !item->entry.n_groups);
    if (!item) {
        item = new_item(inventory, fact->path);
        describe(inventory, item, fact);
        item->entry.runner_first = place_is_system(fact->path);
    }
    if (is_always_used)
        item->entry.n_groups = 0;
    else
        join_group(inventory, &item->entry, group);
    return item;
}

void inventory_add_trail(struct inventory *inventory, const struct trail *trail, uint32_t group)
{
    array_each(step, &trail->steps)
        if (!place_is_kernels(step->fact->path))
            inventory_add(inventory, step->fact, group);
}

struct item *inventory_add_path(struct inventory *inventory, const char *path)
{
    auto_trail struct trail trail = facts_follow(&inventory->workspace->facts, path);
    if (trail.error)
        return NULL;
    inventory_add_trail(inventory, &trail, 0);
    return inventory_find(inventory, trail.end->path);
}

void inventory_put(struct inventory *inventory, const char *path, const struct fact *fact)
{
    inventory->differs = true;
    struct item *item = inventory_find(inventory, path);
    if (!item)
        item = new_item(inventory, path);
    ProtobufCBinaryData own_path = item->entry.path;
    rrun__entry__init(&item->entry);
    item->entry.path = own_path;
    item->entry.kind = RRUN__ENTRY__KIND__GONE;
    if (fact)
        describe(inventory, item, fact);
}

bool inventory_may_send(const struct inventory *inventory, const struct fact *fact)
{
    bool is_file = S_ISREG(fact->mode);
    if ((!is_file && !S_ISDIR(fact->mode) && !S_ISLNK(fact->mode)) ||
        fence_hides(&inventory->workspace->fence, fact->path) ||
        (is_file && fence_is_identity(AT_FDCWD, fact->path, fact->stamp.size))) {
        errno = EPERM;
        return false;
    }
    return !is_file || (fact->mode & 0444) == 0444 || access(fact->path, R_OK) == 0;
}

bool inventory_has_root_of(const struct inventory *inventory, const char *path)
{
    return path_below_any(path, strings_list(&inventory->roots));
}

void inventory_add_scope(struct inventory *inventory, const char *path)
{
    const struct workspace *workspace = inventory->workspace;
    bool is_named = strings_contain(&workspace->named_roots, path);
    if (!is_named && (!path[1] || place_is_system(path)))
        return;
    if (path_set_covers(&inventory->whole_scopes, path) ||
        strings_contain(&inventory->shallow_scopes, path))
        return;
    strings_add(&inventory->scopes, path);
    if (!is_named && place_is_wide(path, workspace->fence.home))
        strings_add(&inventory->shallow_scopes, path);
    else
        path_set_add(&inventory->whole_scopes, path);
}

static bool only_leads_to_roots(const struct inventory *inventory, const char *path)
{
    bool leads = path_below(inventory->workspace->settings.cwd, path);
    array_each(root, &inventory->roots)
        leads |= path_below(*root, path) != NULL;
    return leads && !inventory_has_root_of(inventory, path);
}

/* An earlier test may have deleted a folder, or put a file in its place. */
void inventory_seal(struct inventory *inventory)
{
    for (struct item *item = inventory->by_path; item; item = item->hh.next) {
        auto_free char *folder = path_parent(text_of(item->entry.path));
        const struct item *parent = inventory_find(inventory, folder);
        item->dropped = folder[1] && (!parent || parent->dropped ||
                                      parent->entry.kind != RRUN__ENTRY__KIND__FOLDER);
        if (!item->dropped)
            array_push(&inventory->items, item);
        /* The times of /tmp and its like change all day, and each change would cost the runner a
         * new layer. */
        if (only_leads_to_roots(inventory, text_of(item->entry.path)))
            item->entry.mtime_ns = 0;
    }
}

/* A file that cannot be read keeps a digest that nothing matches, so the runner reports it. */
static bool digest_item(struct inventory *inventory, struct item *item, int64_t *budget_bytes)
{
    struct digests *digests = &inventory->workspace->digests;
    struct reading *reading = &inventory->reading;
    if (reading->fd < 0) {
        if (digests_find(digests, item->source, &item->stamp, &item->digest))
            return true;
        int fd = open(item->source, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
        if (fd < 0)
            return true;
        reading_start(reading, fd);
    }
    int result = reading_step(reading, digests, item->source, budget_bytes, &item->digest);
    if (result > 0) {
        item->entry.size = reading->size;
        item->entry.mtime_ns = reading->stamp.mtime_ns;
    }
    return result != 0;
}

bool inventory_digest_some(struct inventory *inventory)
{
    int64_t budget_bytes = READING_STEP_BYTES;
    for (; inventory->digested < inventory->items.count; inventory->digested++) {
        struct item *item = inventory->items.items[inventory->digested];
        if (item->entry.kind != RRUN__ENTRY__KIND__FILE)
            continue;
        if (!digest_item(inventory, item, &budget_bytes))
            return false;
        item->entry.digest = (ProtobufCBinaryData){ sizeof item->digest, item->digest.bytes };
    }
    return true;
}
