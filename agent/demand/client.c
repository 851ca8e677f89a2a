#include "agent/demand/client.h"

#include "agent/demand/view.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>

/* Each list of a report; all of Exit must fit in one frame. */
enum {
    REPORTED_MAX = 10000,
    REPORTED_MAX_BYTES = 1024 * 1024
};

struct pin {
    const struct node *node;
    UT_hash_handle hh;
};

void client_fail(struct demand_client *client, Rrun__Exit__Outcome outcome, const struct error *err)
{
    if (client->has_failed || !client->asker)
        return;
    client->has_failed = client->mirror->is_spoilt = true;
    layers_note_error(client->cache->layers, err);
    client->handlers.on_failed(client->context, outcome, err);
}

void client_follow_waits(struct demand_client *client)
{
    bool is_waiting = !TAILQ_EMPTY(&client->waits);
    if (is_waiting == (client->waiting_since_us != 0))
        return;
    if (!is_waiting)
        client->waited_us += clock_us() - client->waiting_since_us;
    client->waiting_since_us = is_waiting ? clock_us() : 0;
    if (client->handlers.on_waiting)
        client->handlers.on_waiting(client->context, is_waiting);
}

void client_note_answer(struct demand_client *client, const struct node *folder, const char *name)
{
    struct strings *list = name ? &client->looked_up : &client->listed;
    auto_free char *path = path_join(text_of(folder->entry.path), name ? name : "");
    if (list->count < REPORTED_MAX)
        strings_add(list, path);
}

struct want client_want(const struct demand_client *client, const struct node *file,
                        want_callback *done, void *context)
{
    struct want want = { RRUN__NEED__INIT, entry_object(&file->entry), done, context };
    want.need.tree = client->tree->id;
    want.need.path = file->entry.path;
    want.need.size = file->entry.size;
    return want;
}

static bool is_pinned(const struct demand_client *client, const struct node *node)
{
    struct pin *pin;
    HASH_FIND_PTR(client->pins, &node, pin);
    return pin;
}

int client_open_pins(struct demand_client *client, struct error *err)
{
    if (!client->pins_layer)
        client->pins_layer = layer_new(client->cache->layers);
    if (client->pins_fd < 0)
        client->pins_fd = layer_open(client->pins_layer, err);
    return client->pins_fd < 0 ? -1 : 0;
}

int client_pin(struct demand_client *client, const struct node *node, struct error *err)
{
    if (is_pinned(client, node))
        return 0;
    if (client_open_pins(client, err) < 0)
        return -1;
    struct object object = entry_object(&node->entry);
    auto_free char *name = xformat("%u", node->number);
    int result = store_try_link(client->cache->store, &object, client->pins_fd, name, err);
    if (result != 0)
        return result;
    struct pin *pin = arena_new(&client->pins_arena, struct pin, 1);
    pin->node = node;
    HASH_ADD_PTR(client->pins, node, pin);
    return 0;
}

int client_open_pinned(const struct demand_client *client, const struct node *node)
{
    auto_free char *name = xformat("%u", node->number);
    return openat(client->pins_fd, name, O_RDONLY | O_CLOEXEC);
}

void client_clear(struct demand_client *client)
{
    HASH_CLEAR(hh, client->pins);
    arena_clear(&client->pins_arena);
    fd_close(&client->pins_fd);
    layer_release(client->pins_layer);
    strings_clear(&client->looked_up);
    strings_clear(&client->listed);
}

/* The copy has its own digest, since another job can change the node's. */
static Rrun__Entry *copy_entry(struct mirror *mirror, const struct node *node, struct arena *arena)
{
    pthread_mutex_lock(&mirror->lock);
    Rrun__Entry *entry = entry_copy(&node->entry, arena);
    entry->digest.data = arena_copy(arena, &node->digest, entry->digest.len);
    pthread_mutex_unlock(&mirror->lock);
    return entry;
}

/* Through FUSE, each read is checked instead. */
bool demand_client_is_intact(const struct demand_client *client)
{
    struct view_folder *folder = client && client->has_folder ? client->view->folder : NULL;
    auto_arena struct arena arena = { 0 };
    for (const struct pin *pin = folder ? client->pins : NULL; pin; pin = pin->hh.next)
        if (placing_has(folder, pin->node, PLACED_CONTENT) &&
            !placing_is_intact(folder, copy_entry(client->mirror, pin->node, &arena)))
            return false;
    return true;
}

const Rrun__Entry *demand_client_find(const struct demand_client *client, const char *path,
                                      struct arena *arena)
{
    if (!client)
        return NULL;
    pthread_mutex_lock(&client->mirror->lock);
    const struct node *node = mirror_find(client->mirror, path);
    pthread_mutex_unlock(&client->mirror->lock);
    return node ? copy_entry(client->mirror, node, arena) : NULL;
}

void demand_client_list(const struct demand_client *client, const char *folder,
                        struct strings *paths)
{
    if (!client)
        return;
    pthread_mutex_lock(&client->mirror->lock);
    const struct node *node = mirror_find(client->mirror, folder);
    for (size_t i = 0; node && i < node->children.count; i++)
        strings_add(paths, text_of(node->children.items[i]->entry.path));
    pthread_mutex_unlock(&client->mirror->lock);
}

static ProtobufCBinaryData *report_list(const struct strings *paths, size_t *ret_count,
                                        struct arena *arena)
{
    size_t bytes = 0;
    for (*ret_count = 0; *ret_count < paths->count && bytes < REPORTED_MAX_BYTES; ++*ret_count)
        bytes += strlen(paths->items[*ret_count]);
    return bytes_copy_list(arena, paths);
}

void demand_client_report(const struct demand_client *client, Rrun__FileReport *report,
                          struct arena *arena)
{
    if (!client)
        return;
    auto_strings struct strings opened = { 0 };
    for (const struct pin *pin = client->pins; pin && opened.count < REPORTED_MAX;
         pin = pin->hh.next)
        strings_add(&opened, text_of(pin->node->entry.path));
    report->waited_us = client->waited_us;
    report->opened = report_list(&opened, &report->n_opened, arena);
    report->looked_up = report_list(&client->looked_up, &report->n_looked_up, arena);
    report->listed = report_list(&client->listed, &report->n_listed, arena);
}

static int compare_nodes(const void *a, const void *b)
{
    uint32_t left = (*(const struct node *const *)a)->number,
             right = (*(const struct node *const *)b)->number;
    return (left > right) - (left < right);
}

/* What an earlier job of the session met is in the kernel's cache, so this one may have looked at
 * any of it unseen. A pass that met nothing new leaves all of that out, so that a suite's many
 * plain passes stay cheap and share one snapshot. */
const Rrun__Tree *demand_client_fetched(const struct demand_client *client, bool has_failed,
                                        struct arena *arena)
{
    if (!client || !(client->pins || client->has_met || has_failed))
        return NULL;
    struct mirror *mirror = client->mirror;
    ARRAY(const struct node *) nodes = { 0 };
    pthread_mutex_lock(&mirror->lock);
    for (const struct pin *pin = client->pins; pin; pin = pin->hh.next)
        if (!pin->node->was_met)
            array_push(&nodes, pin->node);
    array_each(node, &mirror->met)
        array_push(&nodes, *node);
    pthread_mutex_unlock(&mirror->lock);
    array_sort(&nodes, compare_nodes);

    Rrun__Tree *fetched = arena_new(arena, Rrun__Tree, 1);
    rrun__tree__init(fetched);
    fetched->entries = arena_new(arena, Rrun__Entry *, nodes.count);
    array_each(node, &nodes) {
        Rrun__Entry *entry = fetched->entries[fetched->n_entries++] =
            copy_entry(mirror, *node, arena);
        if (!is_pinned(client, *node))
            entry->digest = bytes_of(NULL);
    }
    free(nodes.items);
    return fetched;
}
