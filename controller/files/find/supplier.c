#include "controller/files/find/supplier.h"

#include "controller/files/find/listing.h"
#include "controller/files/find/requests.h"

enum {
    PART_BYTES = 256 * 1024,
    /* Beyond this, the test had better ask for the few that it still needs. */
    KNOWN_MAX_BYTES = 4 * 1024 * 1024,
    KNOWN_CHILDREN_MAX = 8192
};

/* Leaves the last of them in `part`. */
static void send_entries(struct offer *offer, Rrun__Tree *part, struct arena *arena)
{
    const struct inventory *inventory = offer->inventory;
    part->entries = arena_new(arena, Rrun__Entry *, inventory->items.count);
    size_t bytes = 0;
    array_each(item, &inventory->items) {
        Rrun__Entry *entry = part->entries[part->n_entries++] = &(*item)->entry;
        bytes += sizeof *entry + entry->path.len + entry->target.len + 4 * entry->n_groups;
        if (bytes >= PART_BYTES) {
            runner_link_send(offer->supplier->host, offer->id, part);
            bytes = part->n_entries = 0;
        }
    }
}

static int compare_listings(const void *a, const void *b)
{
    return strcmp(text_of((*(Rrun__Listing *const *)a)->folder),
                  text_of((*(Rrun__Listing *const *)b)->folder));
}

static void add_known(const struct inventory *inventory, Rrun__Tree *part, struct arena *arena)
{
    const struct strings *folders = &inventory->listings, *names = &inventory->lookups;
    part->known = arena_new(arena, Rrun__Listing *, folders->count + names->count);
    size_t bytes = 0;
    for (size_t i = 0; i < folders->count + names->count; i++) {
        Rrun__Listing *listing =
            i < folders->count
                ? listing_of_folder(inventory, folders->items[i], KNOWN_CHILDREN_MAX, arena)
                : listing_of_name(inventory, names->items[i - folders->count], 0, arena);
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

static void send_tree(struct offer *offer)
{
    struct inventory *inventory = offer->inventory;
    auto_arena struct arena arena = { 0 };
    Rrun__Tree part = RRUN__TREE__INIT;
    part.more = true;
    send_entries(offer, &part, &arena);
    part.more = false;
    part.requirements = inventory->requirements.items;
    part.n_requirements = inventory->requirements.count;
    message_set_list(&part, library_folders, &arena, &inventory->library_folders);
    message_set_list(&part, rpath_libraries, &arena, &inventory->rpath_libraries);
    message_set_list(&part, runpath_folders, &arena, &inventory->runpath_folders);
    if (offer->on_demand)
        message_set_list(&part, roots, &arena, &inventory->roots);
    part.differs = inventory->differs;
    part.base_tree = offer->base ? offer->base->id : 0;
    add_known(inventory, &part, &arena);
    runner_link_send(offer->supplier->host, offer->id, &part);
    offer->sent = true;
}

static void work(void *context)
{
    struct supplier *supplier = context;
    struct offer *offer = TAILQ_FIRST(&supplier->unsent);
    if (offer && inventory_digest_some(offer->inventory)) {
        TAILQ_REMOVE(&supplier->unsent, offer, in_unsent);
        send_tree(offer);
    }
    requests_digest_some(supplier);
    if (!TAILQ_EMPTY(&supplier->unsent) || !TAILQ_EMPTY(&supplier->digesting))
        watch_after(&supplier->work, 0);
}

static struct offer *offer_new(struct supplier *supplier, struct inputs *inputs, bool on_demand)
{
    struct inventory *inventory = inputs_inventory(inputs, on_demand);
    struct offer *offer = xalloc(sizeof *offer);
    *offer = (struct offer){ .id = ++supplier->last_tree_id,
                             .supplier = supplier,
                             .inputs = inputs,
                             .inventory = inventory,
                             .on_demand = on_demand };
    HASH_ADD(hh, supplier->offers, id, sizeof offer->id, offer);
    TAILQ_INSERT_HEAD(&inputs->offers, offer, in_inputs);
    if (inputs->base)
        offer->base = offer_take(supplier, inputs->base, false);
    if (inventory_digest_some(inventory)) {
        send_tree(offer);
        return offer;
    }
    /* An empty first part lets jobs name the tree, and wait for the rest. */
    Rrun__Tree part = RRUN__TREE__INIT;
    part.more = true;
    runner_link_send(supplier->host, offer->id, &part);
    TAILQ_INSERT_TAIL(&supplier->unsent, offer, in_unsent);
    watch_after(&supplier->work, 0);
    return offer;
}

struct offer *offer_take(struct supplier *supplier, struct inputs *inputs, bool on_demand)
{
    struct offer *offer;
    TAILQ_FOREACH(offer, &inputs->offers, in_inputs)
        if (offer->supplier == supplier && offer->on_demand == on_demand && !offer->retired &&
            !(offer->base && offer->base->retired))
            break;
    if (!offer)
        offer = offer_new(supplier, inputs, on_demand);
    offer->deliveries++;
    return offer;
}

static void offer_free(struct offer *offer)
{
    struct supplier *supplier = offer->supplier;
    requests_drop(supplier, offer);
    if (!offer->sent)
        TAILQ_REMOVE(&supplier->unsent, offer, in_unsent);
    TAILQ_REMOVE(&offer->inputs->offers, offer, in_inputs);
    HASH_DEL(supplier->offers, offer);
    free(offer->fault);
    free(offer);
}

void offer_withdraw(struct offer *offer)
{
    struct supplier *supplier = offer->supplier;
    Rrun__Forget forget = RRUN__FORGET__INIT;
    runner_link_send(supplier->host, offer->id, &forget);
    struct offer *base = offer->base;
    offer_free(offer);
    if (base)
        offer_release(base);
    requests_send_more(supplier);
}

void offer_release(struct offer *offer)
{
    if (--offer->deliveries == 0 && offer->retired)
        offer_withdraw(offer);
}

struct supplier *supplier_new(struct workspace *workspace, struct runner_link *host)
{
    struct supplier *supplier = xalloc(sizeof *supplier);
    *supplier = (struct supplier){ .workspace = workspace, .host = host };
    TAILQ_INIT(&supplier->unsent);
    TAILQ_INIT(&supplier->waiting);
    TAILQ_INIT(&supplier->sending);
    TAILQ_INIT(&supplier->digesting);
    watch_init_timer(&supplier->work, work, supplier);
    return supplier;
}

int supplier_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    if (frame->type == RRUN__FRAME__NEED || frame->type == RRUN__FRAME__LOOKUP)
        return requests_on_frame(supplier, frame, err);
    const ProtobufCMessageDescriptor *known = message_descriptor(frame->type);
    return known ? error_set(err, 0, "an agent may not send %s", known->short_name) : 0;
}

void supplier_free(struct supplier *supplier)
{
    if (!supplier)
        return;
    struct offer *offer, *next;
    HASH_ITER(hh, supplier->offers, offer, next)
        offer_free(offer);
    watch_clear(&supplier->work);
    packer_clear(&supplier->packer);
    free(supplier);
}
