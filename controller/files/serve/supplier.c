#include "controller/files/serve/supplier.h"

#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "controller/files/find/listing.h"
#include "controller/files/serve/contents.h"
#include "controller/files/serve/lookups.h"

#include <fcntl.h>

enum {
    REQUESTS_MAX = 4 * 1024 * 1024
};

struct remote_tree {
    uint32_t id;
    struct supplier *supplier;
    struct inputs *inputs;    /* pinned */
    struct remote_tree *base; /* of which it counts as a user; or NULL */
    bool on_demand, is_sent, is_retired;
    struct inputs_wait wait; /* until it is sent */
    unsigned users;
    char *fault;
    TAILQ_ENTRY(remote_tree) in_supplier;
};

struct supplier {
    const struct workspace *workspace;
    struct runner_link *link;
    /* Newest first. Only the jobs in flight and the idle inputs of the cache have one. */
    TAILQ_HEAD(, remote_tree) trees;
    uint32_t last_tree_id;
    struct contents *contents;
    struct lookups *lookups;
    bool has_explained;
};

static void send_part(const struct remote_tree *tree, const struct buffer *part)
{
    link_send_frame(tree->supplier->link->flows.link,
                    &(struct frame){ RRUN__FRAME__TREE, 0, tree->id, part->data, part->size });
}

static void send_when_packed(void *context)
{
    struct remote_tree *tree = context;
    if (!inputs_await_packed(tree->inputs, tree->on_demand, &tree->wait))
        return;
    const struct parts *parts = inputs_parts(tree->inputs, tree->on_demand);
    const struct buffer *last = &parts->list.items[parts->list.count - 1];
    for (const struct buffer *part = parts->list.items; part < last; part++)
        send_part(tree, part);

    /* Protocol Buffers reads two messages in a row as one. */
    auto_arena struct arena arena = { 0 };
    Rrun__Tree own = RRUN__TREE__INIT;
    const struct tree *files = inputs_tree(tree->inputs, true);
    auto_strings struct strings roots = { 0 };
    if (tree->on_demand)
        strings_add_all(&roots, &files->roots);
    for (size_t i = 0; tree->on_demand && i < files->layers.count; i++)
        strings_add(&roots, files->layers.items[i]->at);
    message_set_list(&own, roots, &arena, &roots);
    own.base_tree = tree->base ? tree->base->id : 0;
    auto_buffer struct buffer whole = { 0 };
    buffer_add(&whole, buffer_text(last), last->size);
    message_pack(&own.base, &whole);
    send_part(tree, &whole);
    tree->is_sent = true;
}

static void remote_tree_free(struct remote_tree *tree)
{
    struct supplier *supplier = tree->supplier;
    contents_drop(supplier->contents, tree->id);
    lookups_drop(supplier->lookups, tree->id);
    inputs_wait_cancel(&tree->wait);
    TAILQ_REMOVE(&supplier->trees, tree, in_supplier);
    if (tree->base)
        tree->base->users--;
    inputs_unpin(tree->inputs);
    free(tree->fault);
    free(tree);
}

static bool is_usable(const struct remote_tree *tree)
{
    return !tree->is_retired && !(tree->base && tree->base->is_retired);
}

/* A base is older than the trees above it, so one pass frees both. */
static void forget_needless(struct supplier *supplier)
{
    list_each_safe(tree, &supplier->trees, in_supplier) {
        if (tree->users || (is_usable(tree) && inputs_are_wanted(tree->inputs)))
            continue;
        runner_link_send(supplier->link, tree->id, &(Rrun__Forget)RRUN__FORGET__INIT);
        remote_tree_free(tree);
    }
}

static struct remote_tree *take(struct supplier *supplier, struct inputs *inputs, bool on_demand)
{
    struct remote_tree *tree;
    TAILQ_FOREACH(tree, &supplier->trees, in_supplier) {
        if (tree->inputs == inputs && tree->on_demand == on_demand && is_usable(tree)) {
            tree->users++;
            return tree;
        }
    }
    forget_needless(supplier);
    tree = xalloc(sizeof *tree);
    *tree = (struct remote_tree){ .id = ++supplier->last_tree_id,
                                  .supplier = supplier,
                                  .inputs = inputs_pin(inputs),
                                  .on_demand = on_demand,
                                  .wait = { .on_done = send_when_packed, .context = tree },
                                  .users = 1 };
    if (inputs_base(inputs))
        tree->base = take(supplier, inputs_base(inputs), false);
    TAILQ_INSERT_HEAD(&supplier->trees, tree, in_supplier);
    send_when_packed(tree);
    if (tree->is_sent)
        return tree;
    /* An empty first part lets jobs name the tree, and wait for the rest. */
    Rrun__Tree part = RRUN__TREE__INIT;
    part.more = true;
    runner_link_send(supplier->link, tree->id, &part);
    return tree;
}

static const char *why_no_demand(const struct runner_link *link, Rrun__Isolation level)
{
    const Rrun__FileService *service = link->hello->files;
    if (!service)
        return "its agent is too old";
    if (level != RRUN__ISOLATION__FULL)
        return service->without_mounts ? NULL : "its agent is too old, or may not use ptrace";
    return service->no_demand.len ? text_of(service->no_demand) : NULL;
}

/* A launcher is called once for each test, so "once" must outlast the call. */
static void explain_no_demand(struct supplier *supplier, const char *why)
{
    const struct file_settings *settings = &supplier->workspace->settings;
    if (supplier->has_explained || settings->quiet)
        return;
    supplier->has_explained = true;
    auto_free char *line =
        xformat("%s cannot fetch files on demand: %s", supplier->link->address->name, why);
    struct digest digest = digest_of(line, strlen(line));
    auto_free char *folder = path_join(settings->cache_dir, "said"),
                   *mark = xformat("%s/%.16s", folder, digest_to_hex(&digest).text);
    (void)folder_make(AT_FDCWD, folder, 0700);
    if (mkdir(mark, 0700) == 0 || errno != EEXIST || settings->verbose)
        say("%s\na test there gets only the files that are known beforehand; name others with "
            "--send",
            line);
}

struct remote_tree *remote_tree_take(struct supplier *supplier, struct inputs *inputs,
                                     Rrun__Isolation level)
{
    const char *why = why_no_demand(supplier->link, level);
    /* No list of files can stand in for a layer, so such a runner is left to refuse the job. */
    if (inputs_tree(inputs, true)->layers.count)
        return take(supplier, inputs, true);
    if (level == RRUN__ISOLATION__OFF)
        return take(supplier, inputs, false);
    if (why && inputs_tree(inputs, true)->roots.count &&
        (level != RRUN__ISOLATION__FULL || !supplier->link->hello->isolation_fault.len))
        explain_no_demand(supplier, why);
    return take(supplier, inputs, !why);
}

uint32_t remote_tree_id(const struct remote_tree *tree)
{
    return tree->id;
}

bool remote_tree_is_on_demand(const struct remote_tree *tree)
{
    return tree->on_demand;
}

const char *remote_tree_retire(struct remote_tree *tree)
{
    tree->is_retired = true;
    const char *base_fault = tree->base ? remote_tree_retire(tree->base) : NULL;
    return tree->fault ? tree->fault : base_fault;
}

void remote_tree_release(struct remote_tree *tree)
{
    if (--tree->users == 0 && tree->is_retired)
        forget_needless(tree->supplier);
}

static int on_need(struct remote_tree *remote, uint32_t id, const Rrun__Need *need,
                   struct error *err)
{
    struct supplier *supplier = remote->supplier;
    const struct tree *tree = inputs_tree(remote->inputs, remote->on_demand);
    struct content_order order = {
        .id = id,
        .tree_id = remote->id,
        .path = text_of(need->path),
        .size = need->size,
        .on_demand = need->path.len,
        .is_given = tree->is_given && !need->path.len,
        /* Between two processes of one machine, a low rate only means that it is busy. */
        .packs = need->unpacks && supplier->link->address->kind != ADDRESS_LOCAL,
        .fault = &remote->fault
    };
    const struct tree_item *item =
        remote->is_sent && need->entry < tree->items.count ? tree->items.items[need->entry] : NULL;
    auto_free char *located = order.on_demand ? listing_locate(tree, order.path) : NULL;
    if (order.on_demand) {
        order.source = located;
    } else if (item && item->entry.kind == RRUN__ENTRY__KIND__FILE) {
        order.path = text_of(item->entry.path);
        order.source = item->source;
        order.size = item->entry.size;
    } else {
        return error_set(err, 0, "the agent asked for a file that is not in the tree");
    }
    /* A layer's files are in a cache already, and a local runner copies faster than it compares. */
    order.is_kept = (need->takes_offer || need->answers_offer) && order.source && !tree->is_given &&
                    supplier->workspace->settings.delta_cache_bytes &&
                    supplier->link->address->kind != ADDRESS_LOCAL &&
                    !tree_layer_of(tree, order.path);
    order.makes_offer = order.is_kept && need->takes_offer;
    order.is_delta = order.is_kept && !order.makes_offer && need->base_version;
    if (order.is_delta)
        order.base = digest_from_bytes(need->base_version->digest);
    contents_send(supplier->contents, &order);
    return 0;
}

static int on_request(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    auto_arena struct arena arena = { 0 };
    const void *message = frame_unpack(frame, &arena, err);
    if (!message)
        return -1;
    if (contents_count(supplier->contents) + lookups_count(supplier->lookups) >= REQUESTS_MAX)
        return error_set(err, 0, "the agent asked for too many files at once");
    const Rrun__Need *need = frame->type == RRUN__FRAME__NEED ? message : NULL;
    const Rrun__Lookup *lookup = need ? NULL : message;
    struct remote_tree *tree;
    TAILQ_FOREACH(tree, &supplier->trees, in_supplier)
        if (tree->id == (need ? need->tree : lookup->tree))
            break;
    /* A request can cross the Forget of its tree. */
    if (tree && need)
        return on_need(tree, frame->id, need, err);
    if (tree)
        lookups_answer(supplier->lookups, frame->id, lookup, tree->inputs,
                       inputs_tree(tree->inputs, tree->on_demand));
    return 0;
}

struct supplier *supplier_new(const struct workspace *workspace, struct runner_link *link)
{
    struct supplier *supplier = xalloc(sizeof *supplier);
    *supplier = (struct supplier){ .workspace = workspace,
                                   .link = link,
                                   .contents = contents_new(workspace, link),
                                   .lookups = lookups_new(link) };
    TAILQ_INIT(&supplier->trees);
    return supplier;
}

int supplier_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err)
{
    if (frame->type == RRUN__FRAME__NEED || frame->type == RRUN__FRAME__LOOKUP)
        return on_request(supplier, frame, err);
    const ProtobufCMessageDescriptor *known = message_descriptor(frame->type);
    return known ? error_set(err, 0, "an agent may not send %s", known->short_name) : 0;
}

struct flows *supplier_flows(const struct supplier *supplier)
{
    return &supplier->link->flows;
}

void supplier_free(struct supplier *supplier)
{
    if (!supplier)
        return;
    list_each_safe(tree, &supplier->trees, in_supplier)
        remote_tree_free(tree);
    contents_free(supplier->contents);
    lookups_free(supplier->lookups);
    free(supplier);
}
