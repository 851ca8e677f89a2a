#include "controller/inputs/manifest.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/inputs/places.h"

#include <fcntl.h>
#include <unistd.h>

struct manifest *manifest_new(struct workspace *workspace)
{
    struct manifest *manifest = xalloc(sizeof *manifest);
    manifest->workspace = workspace;
    manifest->reading.fd = -1;
    return manifest;
}

void manifest_free(struct manifest *manifest)
{
    if (!manifest)
        return;
    HASH_CLEAR(hh, manifest->by_path);
    fd_close(&manifest->reading.fd);
    free(manifest->items.items);
    free(manifest->requirements.items);
    free(manifest->scopes.items);
    strings_clear(&manifest->library_folders);
    strings_clear(&manifest->rpath_libraries);
    strings_clear(&manifest->runpath_folders);
    strings_clear(&manifest->libraries);
    strings_clear(&manifest->programs);
    strings_clear(&manifest->roots);
    strings_clear(&manifest->lookups);
    strings_clear(&manifest->listings);
    strings_clear(&manifest->hints);
    arena_clear(&manifest->arena);
    free(manifest);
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

struct item *manifest_find(const struct manifest *manifest, const char *path)
{
    struct item *item;
    HASH_FIND_STR(manifest->by_path, path, item);
    return item;
}

static struct item *new_item(struct manifest *manifest, const char *path)
{
    struct item *item = arena_new(&manifest->arena, struct item, 1);
    rrun__entry__init(&item->entry);
    item->entry.path = bytes_copy(&manifest->arena, path);
    HASH_ADD_KEYPTR(hh, manifest->by_path, item->entry.path.data, item->entry.path.len, item);
    return item;
}

static void describe(struct manifest *manifest, struct item *item, const struct fact *fact)
{
    const char *path = text_of(item->entry.path);
    entry_describe(&item->entry, fact->mode, &fact->stamp);
    item->entry.target = bytes_copy(&manifest->arena, fact->target);
    item->stamp = fact->stamp;
    item->source = string_is(path, fact->path) ? path : arena_strdup(&manifest->arena, fact->path);
}

static void join_group(struct manifest *manifest, Rrun__Entry *entry, uint32_t group)
{
    for (size_t i = 0; i < entry->n_groups; i++)
        if (entry->groups[i] == group)
            return;
    /* The room doubles whenever the count reaches a power of two. */
    if (!(entry->n_groups & (entry->n_groups - 1))) {
        uint32_t *groups = arena_new(&manifest->arena, uint32_t, LARGER(entry->n_groups * 2, 1));
        for (size_t i = 0; i < entry->n_groups; i++)
            groups[i] = entry->groups[i];
        entry->groups = groups;
    }
    entry->groups[entry->n_groups++] = group;
}

struct item *manifest_add(struct manifest *manifest, const struct fact *fact, uint32_t group)
{
    struct item *item = manifest_find(manifest, fact->path);
    bool is_always_used = !group || (item && !item->entry.n_groups);
    if (!item) {
        item = new_item(manifest, fact->path);
        describe(manifest, item, fact);
        item->entry.runner_first = place_is_system(fact->path);
    }
    if (is_always_used)
        item->entry.n_groups = 0;
    else
        join_group(manifest, &item->entry, group);
    return item;
}

void manifest_add_trail(struct manifest *manifest, const struct trail *trail, uint32_t group)
{
    array_each(step, &trail->steps)
        if (!place_is_kernels(step->fact->path))
            manifest_add(manifest, step->fact, group);
}

struct item *manifest_add_path(struct manifest *manifest, const char *path)
{
    auto_trail struct trail trail = facts_follow(&manifest->workspace->facts, path);
    if (trail.error)
        return NULL;
    manifest_add_trail(manifest, &trail, 0);
    return manifest_find(manifest, trail.end->path);
}

void manifest_put(struct manifest *manifest, const char *path, const struct fact *fact)
{
    manifest->differs = true;
    struct item *item = manifest_find(manifest, path);
    if (!item)
        item = new_item(manifest, path);
    ProtobufCBinaryData own_path = item->entry.path;
    rrun__entry__init(&item->entry);
    item->entry.path = own_path;
    item->entry.kind = RRUN__ENTRY__KIND__GONE;
    if (fact)
        describe(manifest, item, fact);
}

bool manifest_may_send(const struct manifest *manifest, const struct fact *fact)
{
    bool is_file = S_ISREG(fact->mode);
    if ((!is_file && !S_ISDIR(fact->mode) && !S_ISLNK(fact->mode)) ||
        fence_hides(&manifest->workspace->fence, fact->path) ||
        (is_file && fence_is_identity(AT_FDCWD, fact->path, fact->stamp.size))) {
        errno = EPERM;
        return false;
    }
    return !is_file || (fact->mode & 0444) == 0444 || access(fact->path, R_OK) == 0;
}

bool manifest_has_root_of(const struct manifest *manifest, const char *path)
{
    return path_below_any(path, strings_list(&manifest->roots));
}

void manifest_add_scope(struct manifest *manifest, const char *path)
{
    const struct workspace *workspace = manifest->workspace;
    bool is_named = strings_contain(&workspace->named_roots, path);
    if (!is_named && (!path[1] || place_is_system(path)))
        return;
    array_each(scope, &manifest->scopes)
        if (scope->shallow ? string_is(path, scope->path) : path_below(path, scope->path) != NULL)
            return;
    array_push(&manifest->scopes,
               (struct scope){ arena_strdup(&manifest->arena, path),
                               !is_named && place_is_wide(path, workspace->fence.home) });
}

static bool only_leads_to_roots(const struct manifest *manifest, const char *path)
{
    bool leads = path_below(manifest->workspace->call->cwd, path);
    array_each(root, &manifest->roots)
        leads |= path_below(*root, path) != NULL;
    return leads && !manifest_has_root_of(manifest, path);
}

/* An earlier test may have deleted a folder, or put a file in its place. */
void manifest_seal(struct manifest *manifest)
{
    for (struct item *item = manifest->by_path; item; item = item->hh.next) {
        auto_free char *folder = path_parent(text_of(item->entry.path));
        const struct item *parent = manifest_find(manifest, folder);
        item->dropped = folder[1] && (!parent || parent->dropped ||
                                      parent->entry.kind != RRUN__ENTRY__KIND__FOLDER);
        if (!item->dropped)
            array_push(&manifest->items, item);
        /* The times of /tmp and its like change all day, and each change would cost the runner a
         * new layer. */
        if (only_leads_to_roots(manifest, text_of(item->entry.path)))
            item->entry.mtime_ns = 0;
    }
}

/* A file that cannot be read keeps a digest that nothing matches, so the runner reports it. */
static bool digest_item(struct manifest *manifest, struct item *item, int64_t *budget_bytes)
{
    struct digests *digests = &manifest->workspace->digests;
    struct reading *reading = &manifest->reading;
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

bool manifest_digest_some(struct manifest *manifest)
{
    int64_t budget_bytes = READING_STEP_BYTES;
    for (; manifest->digested < manifest->items.count; manifest->digested++) {
        struct item *item = manifest->items.items[manifest->digested];
        if (item->entry.kind != RRUN__ENTRY__KIND__FILE)
            continue;
        if (!digest_item(manifest, item, &budget_bytes))
            return false;
        item->entry.digest = (ProtobufCBinaryData){ sizeof item->digest, item->digest.bytes };
    }
    return true;
}
