#include "controller/files/find/bundle.h"

#include "base/path.h"
#include "controller/files/find/collect.h"
#include "controller/files/find/supplier.h"

enum {
    IDLE_MAX = 64,
    /* Fewer cost each test less than one more layer does. */
    BASE_ITEMS_LEAST = 256
};

static struct inputs *inputs_new(struct workspace *workspace, struct inventory *inventory)
{
    struct inputs *inputs = xalloc(sizeof *inputs);
    *inputs = (struct inputs){ .workspace = workspace, .inventory = inventory, .users = 1 };
    TAILQ_INIT(&inputs->offers);
    return inputs;
}

static void inputs_free(struct inputs *inputs)
{
    list_each_safe(offer, &inputs->offers, in_inputs)
        offer_withdraw(offer);
    inventory_free(inputs->inventory);
    inventory_free(inputs->fallback);
    wishes_clear(&inputs->wishes);
    inputs_release(inputs->base);
    free(inputs);
}

static void leave_idle(struct inputs *inputs)
{
    TAILQ_REMOVE(&inputs->workspace->idle, inputs, in_idle);
    inputs->workspace->idle_count--;
}

static void unshare(struct workspace *workspace, struct inputs *inputs)
{
    HASH_DEL(workspace->by_key, inputs);
    inputs->shared = false;
    if (!inputs->users) {
        leave_idle(inputs);
        inputs_free(inputs);
    }
}

void inputs_unshare_all(struct workspace *workspace)
{
    while (workspace->by_key)
        unshare(workspace, workspace->by_key);
}

static struct inputs *take_shared(struct workspace *workspace, const struct digest *key)
{
    struct inputs *inputs;
    HASH_FIND(hh, workspace->by_key, key, sizeof *key, inputs);
    if (inputs && inputs->users++ == 0)
        leave_idle(inputs);
    return inputs;
}

static struct inputs *add_shared(struct workspace *workspace, struct inventory *inventory,
                                 const struct wishes *wishes)
{
    struct inputs *inputs = inputs_new(workspace, inventory);
    inputs->wishes = *wishes;
    inputs->shared = true;
    HASH_ADD(hh, workspace->by_key, wishes.key, sizeof wishes->key, inputs);
    return inputs;
}

/* The weaker sandboxes copy one tree, and earlier tests may have deleted what a base would hold. */
static struct inputs *take_base(struct workspace *workspace, const struct wishes *wishes)
{
    if (!wishes->sent_folders.count || wishes->earlier.count || !workspace->settings.has_mounts)
        return NULL;
    struct inputs *base = take_shared(workspace, &wishes->base_key);
    struct inventory *inventory = base ? NULL : collect_base(workspace, wishes);
    if (inventory)
        base = add_shared(workspace, inventory, &(struct wishes){ .key = wishes->base_key });
    if (base && base->inventory->items.count >= BASE_ITEMS_LEAST)
        return base;
    inputs_release(base);
    return NULL;
}

struct inputs *inputs_find(struct workspace *workspace, const struct inputs_request *request,
                           Rrun__Exit__Outcome *ret_outcome, struct error *err)
{
    workspace_tidy(workspace);
    struct wishes wishes;
    wishes_make(workspace, request, &wishes);
    struct inputs *inputs = take_shared(workspace, &wishes.key);
    struct inputs *base = inputs ? NULL : take_base(workspace, &wishes);
    struct inventory *inventory =
        inputs ? NULL
               : collect(workspace, &wishes, base ? base->inventory : NULL, true, ret_outcome, err);
    if (!inventory) {
        inputs_release(base);
        wishes_clear(&wishes);
        return inputs;
    }
    inputs = add_shared(workspace, inventory, &wishes);
    inputs->base = base;
    return inputs;
}

struct inputs *inputs_from_tree(const Rrun__Tree *tree, const char *folder)
{
    struct inventory *inventory = inventory_new(NULL);
    for (size_t i = 0; i < tree->n_entries; i++) {
        struct item *item = arena_new(&inventory->arena, struct item, 1);
        struct digest digest = digest_from_bytes(tree->entries[i]->digest);
        item->entry = *tree->entries[i];
        if (folder)
            item->source =
                arena_format(&inventory->arena, "%s/%s", folder, digest_to_hex(&digest).text);
        array_push(&inventory->items, item);
    }
    inventory->digested = inventory->items.count;
    for (size_t i = 0; i < tree->n_requirements; i++)
        array_push(&inventory->requirements, tree->requirements[i]);
    message_get_list(tree, library_folders, &inventory->library_folders);
    message_get_list(tree, rpath_libraries, &inventory->rpath_libraries);
    message_get_list(tree, runpath_folders, &inventory->runpath_folders);
    struct inputs *inputs = inputs_new(NULL, inventory);
    inputs->is_given = true;
    return inputs;
}

void inputs_release(struct inputs *inputs)
{
    if (!inputs || --inputs->users)
        return;
    if (!inputs->shared) {
        inputs_free(inputs);
        return;
    }
    struct workspace *workspace = inputs->workspace;
    TAILQ_INSERT_TAIL(&workspace->idle, inputs, in_idle);
    if (++workspace->idle_count > IDLE_MAX)
        unshare(workspace, TAILQ_FIRST(&workspace->idle));
}

struct inventory *inputs_inventory(struct inputs *inputs, bool on_demand)
{
    if (on_demand || !inputs->inventory->roots.count)
        return inputs->inventory;
    /* If a file has gone since, the first tree will run into that too, and say so. */
    Rrun__Exit__Outcome outcome;
    struct error err;
    if (!inputs->fallback)
        inputs->fallback = collect(inputs->workspace, &inputs->wishes, inputs->inventory->base,
                                   false, &outcome, &err);
    return inputs->fallback ? inputs->fallback : inputs->inventory;
}
