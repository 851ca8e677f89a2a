#include "agent/trees/trees.h"

#include "agent/trees/beneath.h"
#include "agent/trees/fill.h"
#include "agent/trees/lent.h"
#include "agent/trees/stack.h"
#include "base/path.h"
#include "proto/layers.h"

#include <stdatomic.h>
#include <uthash.h>

enum {
    TREE_MAX_BYTES = 1024 * 1024 * 1024,
    TREES_PER_SESSION_MAX = 65536,
    REQUIREMENTS_MAX = 16384
};

struct trees {
    struct tree_settings settings;
    struct caller caller;
    struct supplier *supplier;
    tree_callback *on_settled; /* NULL once the call is over */
    void *context;
    struct kept_tree *by_id;
    struct surveys *surveys;
    size_t users; /* the call, and each tree */
};

/* Its users are the call until it forgets the tree, jobs, trees that name it as their base, and the
 * work that is under way on it. */
struct kept_tree {
    struct tree tree;
    struct trees *trees;
    unsigned users;
    struct arena arena; /* its parts */
    struct kept_tree *named_base;
    bool is_base;
    struct fill *fill;
    UT_hash_handle hh;
};

/* The work that decides what the runner takes of a tree. */
struct choice {
    struct kept_tree *kept;
    struct runner_paths runner;
    struct digest key;
    bool has_failed;
    Rrun__Exit__Outcome failure;
    struct error err;
};

static void trees_release(struct trees *trees)
{
    if (--trees->users)
        return;
    surveys_free(trees->surveys);
    free(trees);
}

static void free_tree(void *context)
{
    struct kept_tree *kept = context;
    tree_clear(&kept->tree);
    arena_clear(&kept->arena);
    free(kept);
}

void tree_release(struct tree *tree)
{
    struct kept_tree *kept = (struct kept_tree *)tree;
    if (!kept || --kept->users)
        return;
    struct trees *trees = kept->trees;
    layer_release(tree->layer);
    tree_release((struct tree *)kept->named_base);
    caller_disown(&kept->arena);
    if (tree->parts.entries.count >= TREE_LARGE_ENTRIES)
        work_submit(trees->caller.workers, free_tree, NULL, kept);
    else
        free_tree(kept);
    trees_release(trees);
}

static void follow_base(struct kept_tree *kept);

static void settle(struct kept_tree *kept)
{
    struct trees *trees = kept->trees;
    if (!trees->on_settled)
        return;
    trees->on_settled(trees->context, &kept->tree);
    for (struct kept_tree *other = trees->by_id; kept->is_base && other; other = other->hh.next)
        if (other->named_base == kept && other->tree.state == TREE_AWAITING_BASE)
            follow_base(other);
}

/* Only the first failure counts. Work that is under way goes on, and its result is dropped. */
static void fail(struct kept_tree *kept, Rrun__Exit__Outcome outcome, const struct error *err)
{
    if (kept->tree.state == TREE_FAILED)
        return;
    kept->tree.state = TREE_FAILED;
    kept->tree.failure = outcome;
    kept->tree.reason = xstrdup(err->text);
    if (kept->fill)
        fill_cancel(kept->fill);
    layers_note_error(kept->trees->settings.cache->layers, err);
    settle(kept);
}

static void on_filled(void *context, struct layer *layer, Rrun__Exit__Outcome failure,
                      const struct error *err)
{
    struct kept_tree *kept = context;
    kept->fill = NULL;
    kept->tree.layer = layer;
    if (layer) {
        kept->tree.state = TREE_READY;
        settle(kept);
    } else {
        fail(kept, failure, err);
    }
    tree_release(&kept->tree);
}

static bool is_above_any(const char *path, const struct strings *others)
{
    array_each(other, others)
        if (path_below(*other, path) && !string_is(*other, path))
            return true;
    return false;
}

static int check_entry(const struct tree_settings *settings, bool has_image,
                       const Rrun__Entry *entry, struct error *err)
{
    static const char *const reserved[] = { "/proc", "/sys", "/dev", NULL };
    const char *path = text_of(entry->path);
    /* The sandbox makes its mount points by path, and must not be led astray by a link. */
    bool diverts_a_mount = entry->kind == RRUN__ENTRY__KIND__LINK &&
                           ((!has_image && is_above_any(path, settings->system_paths)) ||
                            is_above_any(path, settings->device_nodes));
    if (!path_is_clean(path) || !path[1] || path_below_any(path, reserved) || diverts_a_mount ||
        (unsigned)entry->kind > RRUN__ENTRY__KIND__GONE)
        return error_set(err, 0, "a tree cannot hold '%s'", path);
    return 0;
}

static struct digest key_of(const struct tree *tree)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(each, &tree->chosen) {
        const Rrun__Entry *entry = *each;
        struct digest digest = digest_from_bytes(entry->digest);
        uint64_t numbers[] = { entry->kind, entry->mode, (uint64_t)entry->mtime_ns, entry->size };
        hasher_add_field(&hasher, text_of(entry->path));
        hasher_add_field(&hasher, text_of(entry->target));
        hasher_add(&hasher, &digest, sizeof digest);
        hasher_add(&hasher, numbers, sizeof numbers);
    }
    return hasher_finish(&hasher);
}

static int select_entries(struct choice *choice, struct loader *loader)
{
    struct tree *tree = &choice->kept->tree, *base = (struct tree *)choice->kept->named_base;
    if (selection_make(&tree->parts, &choice->runner, loader, &tree->selection, &choice->err) < 0)
        return -1;
    if (base && !stack_on_base(tree, base)) {
        stack_flatten(tree, base);
        selection_clear(&tree->selection);
        if (selection_make(&tree->parts, &choice->runner, loader, &tree->selection, &choice->err) <
            0)
            return -1;
    }
    tree_index(tree);
    if (tree->parts.has_image)
        lent_find(&choice->runner, tree->parts.driver ? NULL : &tree->parts.own_drivers, loader,
                  &tree->selection.beneath);
    else
        beneath_find(tree, choice->kept->trees->surveys, loader);
    if (tree->parts.driver && !tree->parts.has_image)
        lent_list_replaced(&choice->runner, loader, &tree->selection.replaced);
    choice->key = key_of(tree);
    return 0;
}

static void choose(void *context)
{
    struct choice *choice = context;
    choice->has_failed = true;
    choice->failure = RRUN__EXIT__OUTCOME__REFUSED;
    array_each(entry, &choice->kept->tree.parts.entries)
        if (check_entry(&choice->kept->trees->settings, choice->kept->tree.parts.has_image, *entry,
                        &choice->err) < 0)
            return;
    choice->failure = RRUN__EXIT__OUTCOME__NOT_FOUND;
    /* Most trees need the same few of the runner's libraries, so each selection leaves its loader
     * to the next. One that runs meanwhile takes a new loader, and waits for nobody. */
    static struct loader *_Atomic spare;
    struct loader *loader = atomic_exchange(&spare, NULL);
    loader = loader ? loader : xalloc(sizeof *loader);
    choice->has_failed = select_entries(choice, loader) < 0;
    loader_refresh(loader);
    if ((loader = atomic_exchange(&spare, loader)))
        loader_clear(loader);
    free(loader);
}

static void on_chosen(void *context)
{
    struct choice *choice = context;
    struct kept_tree *kept = choice->kept;
    struct trees *trees = kept->trees;
    if (choice->has_failed)
        fail(kept, choice->failure, &choice->err);
    if (kept->tree.state == TREE_FAILED)
        tree_release(&kept->tree);
    else
        kept->fill = fill_start(&kept->tree, &choice->key, trees->settings.cache,
                                trees->caller.workers, trees->supplier, on_filled, kept);
    free(choice->runner.commands);
    free(choice->runner.libraries);
    free(choice);
}

static char *copy_variable(const struct environment *environment, const char *name)
{
    const char *value = environment_get(environment, name);
    return value ? xstrdup(value) : NULL;
}

static void build(struct kept_tree *kept)
{
    const struct tree_settings *settings = &kept->trees->settings;
    struct choice *choice = xalloc(sizeof *choice);
    choice->kept = kept;
    choice->runner =
        (struct runner_paths){ settings->system_paths, copy_variable(settings->environment, "PATH"),
                               copy_variable(settings->environment, "LD_LIBRARY_PATH") };
    kept->tree.state = TREE_FETCHING;
    kept->users++;
    work_submit(kept->trees->caller.workers, choose, on_chosen, choice);
}

static void follow_base(struct kept_tree *kept)
{
    const struct tree *base = &kept->named_base->tree;
    struct error err;
    kept->tree.state = TREE_AWAITING_BASE;
    if (base->parts.base) {
        error_format(&err, 0, "tree %u is a base, and so can have none", base->id);
        /* Trees that name each other would otherwise never be freed. */
        tree_release(&kept->named_base->tree);
        kept->named_base = NULL;
        fail(kept, RRUN__EXIT__OUTCOME__REFUSED, &err);
    } else if (base->state == TREE_FAILED) {
        error_format(&err, 0, "%s", base->reason);
        fail(kept, base->failure, &err);
    } else if (base->state == TREE_READY) {
        build(kept);
    }
}

static int on_last_part(struct kept_tree *kept, struct error *err)
{
    uint32_t base_id = kept->tree.parts.base;
    if (!base_id) {
        build(kept);
        return 0;
    }
    kept->named_base = (struct kept_tree *)trees_find(kept->trees, base_id);
    if (!kept->named_base)
        return error_set(err, 0, "tree %u names the base %u, which was not sent", kept->tree.id,
                         base_id);
    kept->named_base->is_base = true;
    follow_base(kept);
    return 0;
}

static int add_part(struct kept_tree *kept, const Rrun__Tree *part, struct error *err)
{
    struct tree *tree = &kept->tree;
    for (size_t i = 0; i < part->n_entries; i++)
        array_push(&tree->parts.entries, part->entries[i]);
    for (size_t i = 0; i < part->n_requirements; i++)
        array_push(&tree->parts.requirements, part->requirements[i]);
    message_get_list(part, library_folders, &tree->parts.library_folders);
    message_get_list(part, rpath_libraries, &tree->parts.rpath_libraries);
    message_get_list(part, runpath_folders, &tree->parts.runpath_folders);
    message_get_list(part, drivers, &tree->parts.drivers);
    message_get_list(part, roots, &tree->parts.roots);
    for (size_t i = 0; i < part->n_known; i++)
        array_push(&tree->parts.known, part->known[i]);
    for (size_t i = 0; i < part->n_layers; i++)
        array_push(&tree->parts.layers, part->layers[i]);
    message_get_list(part, own_drivers, &tree->parts.own_drivers);
    if (message_driver(part))
        tree->parts.driver = message_driver(part);
    tree->parts.has_image |= message_image(part) != NULL;
    tree->parts.differs |= part->differs;
    tree->parts.base = part->base_tree ? part->base_tree : tree->parts.base;
    if (kept->arena.total_bytes > TREE_MAX_BYTES ||
        tree->parts.requirements.count > REQUIREMENTS_MAX)
        return error_set(err, 0,
                         "the list of the test's files is too long (over 1 GiB, or %d system "
                         "libraries)\nserve large folders with --root instead of --send",
                         REQUIREMENTS_MAX);
    return 0;
}

static struct kept_tree *find_kept(const struct trees *trees, uint32_t id)
{
    struct kept_tree *kept;
    HASH_FIND(hh, trees->by_id, &id, sizeof id, kept);
    return kept;
}

int trees_on_part(struct trees *trees, const struct frame *frame, struct error *err)
{
    struct kept_tree *kept = find_kept(trees, frame->id);
    if (!kept) {
        if (HASH_COUNT(trees->by_id) >= TREES_PER_SESSION_MAX)
            return error_set(err, 0, "a session may have at most %d trees", TREES_PER_SESSION_MAX);
        kept = xalloc(sizeof *kept);
        *kept = (struct kept_tree){ .tree = { .id = frame->id, .lock = PTHREAD_MUTEX_INITIALIZER },
                                    .trees = trees,
                                    .users = 1,
                                    .arena.shared_bytes = trees->caller.held_bytes };
        trees->users++;
        HASH_ADD(hh, trees->by_id, tree.id, sizeof kept->tree.id, kept);
    }
    if (kept->tree.state == TREE_FAILED)
        return 0;
    if (kept->tree.state != TREE_ARRIVING)
        return error_set(err, 0, "tree %u was sent twice", frame->id);
    const Rrun__Tree *part = frame_unpack(frame, &kept->arena, err);
    if (!part)
        return -1;
    if (add_part(kept, part, err) < 0)
        fail(kept, RRUN__EXIT__OUTCOME__REFUSED, err);
    else if (!part->more)
        return on_last_part(kept, err);
    return 0;
}

struct tree *trees_find(struct trees *trees, uint32_t id)
{
    struct kept_tree *kept = find_kept(trees, id);
    if (kept)
        kept->users++;
    return (struct tree *)kept;
}

static void forget(struct trees *trees, struct kept_tree *kept)
{
    if (kept->tree.state < TREE_READY) {
        struct error err;
        error_format(&err, 0, "the test's files were withdrawn");
        fail(kept, RRUN__EXIT__OUTCOME__INPUT_CHANGED, &err);
    }
    HASH_DEL(trees->by_id, kept);
    kept->tree.is_forgotten = true;
    tree_release(&kept->tree);
}

int trees_on_forget(struct trees *trees, const struct frame *frame, struct error *err)
{
    (void)err;
    struct kept_tree *kept = find_kept(trees, frame->id);
    if (kept)
        forget(trees, kept);
    return 0;
}

struct trees *trees_new(const struct tree_settings *settings, const struct caller *caller,
                        struct supplier *supplier, tree_callback *on_settled, void *context)
{
    struct trees *trees = xalloc(sizeof *trees);
    *trees = (struct trees){ .settings = *settings,
                             .caller = *caller,
                             .supplier = supplier,
                             .on_settled = on_settled,
                             .context = context,
                             .surveys = surveys_new(),
                             .users = 1 };
    return trees;
}

void trees_free(struct trees *trees)
{
    trees->on_settled = NULL;
    while (trees->by_id)
        forget(trees, trees->by_id);
    trees_release(trees);
}
