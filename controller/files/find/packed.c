#include "controller/files/find/packed.h"

#include "base/loop.h"
#include "controller/files/find/listing.h"

enum {
    TREE_PART_BYTES = 256 * 1024,
    LISTING_PART_CHILDREN = 1000,
    /* Beyond this, the test had better ask for the few listings that it still needs. */
    KNOWN_MAX_BYTES = 4 * 1024 * 1024,
    KNOWN_CHILDREN_MAX = 8192
};

static void add_part(struct parts *parts, ProtobufCMessage *message)
{
    struct buffer bytes = { 0 };
    message_pack(message, &bytes);
    array_push(&parts->list, bytes);
}

/* Leaves the last of them in `part`. */
static void add_entries(const struct tree *tree, Rrun__Tree *part, struct arena *arena,
                        struct parts *parts)
{
    part->entries = arena_new(arena, Rrun__Entry *, tree->items.count);
    size_t bytes = 0;
    array_each(item, &tree->items) {
        Rrun__Entry *entry = part->entries[part->n_entries++] = &(*item)->entry;
        bytes += sizeof *entry + entry->path.len + entry->target.len + 4 * entry->n_groups;
        if (bytes >= TREE_PART_BYTES) {
            add_part(parts, &part->base);
            bytes = part->n_entries = 0;
        }
    }
}

static int compare_listings(const void *a, const void *b)
{
    return strcmp(text_of((*(Rrun__Listing *const *)a)->folder),
                  text_of((*(Rrun__Listing *const *)b)->folder));
}

static void add_known(const struct tree *tree, Rrun__Tree *part, struct arena *arena)
{
    const struct strings *folders = &tree->listings, *names = &tree->lookups;
    part->known = arena_new(arena, Rrun__Listing *, folders->count + names->count);
    size_t bytes = 0;
    for (size_t i = 0; i < folders->count + names->count; i++) {
        Rrun__Listing *listing =
            i < folders->count
                ? listing_of_folder(tree, folders->items[i], KNOWN_CHILDREN_MAX, arena)
                : listing_of_name(tree, names->items[i - folders->count], 0, arena);
        bytes += sizeof *listing + listing->folder.len;
        for (size_t j = 0; j < listing->n_children; j++)
            bytes += sizeof(Rrun__Entry) + listing->children[j]->path.len +
                     listing->children[j]->target.len;
        if (bytes > KNOWN_MAX_BYTES)
            break;
        if (!listing->denied && !listing->fault.len)
            part->known[part->n_known++] = listing;
    }
    /* Parents first. */
    qsort(part->known, part->n_known, sizeof *part->known, compare_listings);
}

void parts_of_tree(const struct tree *tree, struct parts *ret)
{
    loop_expect_off("packing a tree");
    auto_arena struct arena arena = { 0 };
    Rrun__Tree part = RRUN__TREE__INIT;
    part.more = true;
    add_entries(tree, &part, &arena, ret);
    part.more = false;
    part.requirements = tree->requirements.items;
    part.n_requirements = tree->requirements.count;
    message_set_list(&part, library_folders, &arena, &tree->library_folders);
    message_set_list(&part, rpath_libraries, &arena, &tree->rpath_libraries);
    message_set_list(&part, runpath_folders, &arena, &tree->runpath_folders);
    message_set_list(&part, drivers, &arena, &tree->drivers);
    message_set_list(&part, own_drivers, &arena, &tree->own_drivers);
    part.layers = tree->named_layers;
    part.n_layers = tree->named_layer_count;
    part.differs = tree->differs;
    add_known(tree, &part, &arena);
    add_part(ret, &part.base);
}

void parts_of_listing(const Rrun__Listing *listing, struct parts *ret)
{
    Rrun__Listing part = *listing;
    size_t left = listing->n_children;
    do {
        part.n_children = SMALLER(left, LISTING_PART_CHILDREN);
        left -= part.n_children;
        part.more = listing->more || left;
        part.complete = listing->complete && !left;
        add_part(ret, &part.base);
        if (left)
            part.children += part.n_children;
    } while (left);
}

void parts_clear(struct parts *parts)
{
    array_each(part, &parts->list)
        buffer_clear(part);
    free(parts->list.items);
}
