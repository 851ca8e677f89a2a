#include "controller/files/serve/lookups.h"

#include "base/fd.h"
#include "base/path.h"
#include "controller/files/find/listing.h"

enum {
    GUESSED_FOLDER_CHILDREN_MAX = 512,
    /* Opening a folder takes about as long as describing this many children. */
    FOLDER_COST_CHILDREN = 4
};

struct open_lookup {
    struct lookups *lookups; /* NULL once it is dropped */
    uint32_t id, tree_id;
    struct inputs *inputs; /* pinned, for `tree` */
    TAILQ_ENTRY(open_lookup) in_lookups;
    /* The worker's. */
    const struct tree *tree;
    Rrun__Lookup__Want want;
    char *path;
    size_t few, also_children;
    struct strings also;
    struct parts answer;
};

struct lookups {
    struct runner_link *link;
    TAILQ_HEAD(, open_lookup) open;
    size_t count;
    bool has_answered;
};

/* Gives an errno value. */
static int find_digest(const struct tree *tree, const char *path, struct stamp *ret_stamp,
                       struct digest *ret)
{
    auto_free char *source = tree->workspace ? listing_locate(tree, path) : NULL;
    if (!source)
        return ENOENT;
    auto_close int fd = fence_open_file(source, &(struct stat){ 0 });
    return fd < 0 || digests_read(tree->workspace->digests, source, fd, ret_stamp, ret) < 0 ? errno
                                                                                            : 0;
}

static Rrun__Listing *listing_with_digest(const struct tree *tree, const char *path,
                                          struct arena *arena)
{
    struct stamp stamp = { 0 };
    struct digest *digest = arena_new(arena, struct digest, 1);
    int code = find_digest(tree, path, &stamp, digest);
    Rrun__Listing *listing = listing_of_name(tree, path, 0, arena);
    Rrun__Entry *entry = listing->children[0];
    if (entry->kind == RRUN__ENTRY__KIND__FILE && !code) {
        entry->size = stamp.size;
        entry->mtime_ns = stamp.mtime_ns;
        entry->digest = (ProtobufCBinaryData){ sizeof *digest, digest->bytes };
    } else if (entry->kind == RRUN__ENTRY__KIND__FILE) {
        entry->kind = RRUN__ENTRY__KIND__GONE;
        listing_fail(listing, code, path, arena);
    }
    return listing;
}

static void add_guessed_files(const struct open_lookup *lookup, Rrun__Listing *listing,
                              struct arena *arena)
{
    Rrun__Entry **children = arena_new(arena, Rrun__Entry *, 1 + lookup->also.count);
    children[0] = listing->children[0];
    listing->children = children;
    array_each(path, &lookup->also) {
        Rrun__Entry *entry = listing_with_digest(lookup->tree, *path, arena)->children[0];
        if (entry->digest.len)
            children[listing->n_children++] = entry;
    }
}

static void add_subfolders(const Rrun__Listing *listing, struct strings *paths)
{
    for (size_t i = 0; i < listing->n_children; i++) {
        const Rrun__Entry *child = listing->children[i];
        auto_free char *path = path_join(text_of(listing->folder), text_of(child->path));
        if (child->kind == RRUN__ENTRY__KIND__FOLDER)
            strings_add(paths, path);
    }
}

/* Breadth first. The runner can place a folder only once it knows the parent, so the answer's own
 * children go before these. */
static void add_guessed_folders(struct open_lookup *lookup, const Rrun__Listing *answer,
                                struct arena *arena)
{
    auto_strings struct strings paths = { 0 };
    add_subfolders(answer, &paths);
    strings_add_all(&paths, &lookup->also);
    for (size_t i = 0, spent = 0; i < paths.count && spent < lookup->also_children; i++) {
        Rrun__Listing *listing =
            listing_of_guess(lookup->tree, paths.items[i], GUESSED_FOLDER_CHILDREN_MAX, arena);
        spent += FOLDER_COST_CHILDREN + (listing ? listing->n_children : 0);
        if (!listing)
            continue;
        listing->more = true;
        parts_of_listing(listing, &lookup->answer);
        add_subfolders(listing, &paths);
    }
}

static void run_lookup(void *context)
{
    struct open_lookup *lookup = context;
    auto_arena struct arena arena = { 0 };
    Rrun__Listing *listing = lookup->want == RRUN__LOOKUP__WANT__DIGEST
                                 ? listing_with_digest(lookup->tree, lookup->path, &arena)
                             : lookup->want == RRUN__LOOKUP__WANT__CHILDREN
                                 ? listing_of_folder(lookup->tree, lookup->path, SIZE_MAX, &arena)
                                 : listing_of_name(lookup->tree, lookup->path, lookup->few, &arena);
    if (lookup->want == RRUN__LOOKUP__WANT__DIGEST) {
        add_guessed_files(lookup, listing, &arena);
    } else if (lookup->also_children && !listing->denied && !listing->fault.len) {
        listing->more = true;
        parts_of_listing(listing, &lookup->answer);
        add_guessed_folders(lookup, listing, &arena);
        listing->more = false;
        listing->n_children = 0;
    }
    parts_of_listing(listing, &lookup->answer);
}

static void drop(struct open_lookup *lookup)
{
    TAILQ_REMOVE(&lookup->lookups->open, lookup, in_lookups);
    lookup->lookups->count--;
    lookup->lookups = NULL;
}

static void on_answered(void *context)
{
    struct open_lookup *lookup = context;
    if (lookup->lookups) {
        array_each(part, &lookup->answer.list)
            link_send_frame(
                lookup->lookups->link->flows.link,
                &(struct frame){ RRUN__FRAME__LISTING, 0, lookup->id, part->data, part->size });
        drop(lookup);
    }
    inputs_unpin(lookup->inputs);
    parts_clear(&lookup->answer);
    strings_clear(&lookup->also);
    free(lookup->path);
    free(lookup);
}

struct lookups *lookups_new(struct runner_link *link)
{
    struct lookups *lookups = xalloc(sizeof *lookups);
    lookups->link = link;
    TAILQ_INIT(&lookups->open);
    return lookups;
}

void lookups_answer(struct lookups *lookups, uint32_t id, const Rrun__Lookup *lookup,
                    struct inputs *inputs, const struct tree *tree)
{
    struct open_lookup *open = xalloc(sizeof *open);
    *open = (struct open_lookup){ .lookups = lookups,
                                  .id = id,
                                  .tree_id = lookup->tree,
                                  .inputs = inputs_pin(inputs),
                                  .tree = tree,
                                  .want = lookup->want,
                                  .path = xstrdup(text_of(lookup->path)),
                                  .few = lookup->few };
    if (tree->workspace) {
        bytes_list_to_strings(lookup->also, SMALLER(lookup->n_also, LOOKUP_ALSO_MAX), &open->also);
        open->also_children = SMALLER(lookup->also_children, LOOKUP_ALSO_CHILDREN_MAX);
    }
    TAILQ_INSERT_TAIL(&lookups->open, open, in_lookups);
    lookups->count++;
    /* A test waits for each answer, and most take less time than a trip to a worker. A tree with
     * no workspace has nothing to read. */
    if (!tree->workspace || (open->want == RRUN__LOOKUP__WANT__NAME &&
                             open->few <= LISTING_QUICK_CHILDREN && !open->also_children)) {
        run_lookup(open);
        on_answered(open);
        /* The file is likely to be opened next, and a thread can start while the answer travels. */
        if (tree->workspace && !lookups->has_answered) {
            link_hurry(lookups->link->flows.link);
            workers_prepare(tree->workspace->hashers);
        }
        lookups->has_answered = true;
        return;
    }
    work_submit(open->want == RRUN__LOOKUP__WANT__DIGEST ? tree->workspace->hashers
                                                         : tree->workspace->readers,
                run_lookup, on_answered, open);
}

size_t lookups_count(const struct lookups *lookups)
{
    return lookups->count;
}

void lookups_drop(struct lookups *lookups, uint32_t tree_id)
{
    list_each_safe(lookup, &lookups->open, in_lookups)
        if (lookup->tree_id == tree_id)
            drop(lookup);
}

void lookups_free(struct lookups *lookups)
{
    free(lookups);
}
