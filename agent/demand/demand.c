/* Gives each job a view of the mirror that its call has of its roots. */
#include "agent/demand/demand.h"

#include "agent/demand/ahead.h"
#include "agent/demand/folder.h"
#include "agent/demand/mount.h"
#include "agent/demand/wait.h"

enum {
    IDLE_MIRRORS_MAX = 8
};

struct demand {
    struct cache *cache;
    struct views views;
    struct fuse_mount *mount;
};

struct demand_session {
    struct demand *demand;
    struct asker asker;
    TAILQ_HEAD(, kept_mirror) mirrors; /* the most recently used first */
};

struct kept_mirror {
    struct demand_session *session; /* NULL once no further job will use it */
    struct digest key;
    struct mirror *mirror;
    struct workers *workers;
    unsigned users;
    ARRAY(struct view *) idle_views;
    TAILQ_ENTRY(kept_mirror) in_session;
};

struct demand *demand_open(struct cache *cache, struct sandbox_factory *factory,
                           const struct sandbox_config *sandbox)
{
    struct demand *demand = xalloc(sizeof *demand);
    *demand = (struct demand){ cache, { .uid = sandbox->uid, .gid = sandbox->gid } };
    demand->mount = mount_open(factory, &demand->views);
    return demand;
}

void demand_close(struct demand *demand)
{
    if (!demand)
        return;
    mount_close(demand->mount);
    free(demand->views.slots.items);
    free(demand);
}

const char *demand_fault(const struct demand *demand)
{
    const char *fault = mount_fault(demand->mount);
    return fault && sandbox_paths_fault() ? fault : NULL;
}

static void free_mirror(void *context)
{
    mirror_free(context);
}

static void free_if_unused(struct kept_mirror *kept)
{
    if (kept->session || kept->users)
        return;
    array_each(view, &kept->idle_views)
        view_free(*view);
    free(kept->idle_views.items);
    caller_disown(&kept->mirror->arena);
    if (kept->mirror->nodes.count >= TREE_LARGE_ENTRIES)
        work_submit(kept->workers, free_mirror, NULL, kept->mirror);
    else
        mirror_free(kept->mirror);
    free(kept);
}

static void retire(struct kept_mirror *kept)
{
    TAILQ_REMOVE(&kept->session->mirrors, kept, in_session);
    kept->session = NULL;
    free_if_unused(kept);
}

static struct digest key_of(const struct tree *tree)
{
    struct hasher hasher;
    hasher_start(&hasher);
    array_each(root, &tree->parts.roots)
        hasher_add_field(&hasher, *root);
    array_each(layer, &tree->parts.layers)
        hasher_add_field(&hasher, text_of((*layer)->name));
    if (tree->parts.differs)
        hasher_add(&hasher, &tree->id, sizeof tree->id);
    return hasher_finish(&hasher);
}

static struct kept_mirror *take_mirror(struct demand_session *session, const struct tree *tree)
{
    const struct caller *caller = &session->asker.caller;
    struct digest key = key_of(tree);
    struct kept_mirror *found = NULL;
    size_t idle = 0;
    list_each_safe(kept, &session->mirrors, in_session) {
        if (!kept->mirror->is_spoilt && digest_equal(&kept->key, &key))
            found = kept;
        else if (kept->mirror->is_spoilt || (!kept->users && ++idle > IDLE_MIRRORS_MAX))
            retire(kept);
    }
    if (found) {
        TAILQ_REMOVE(&session->mirrors, found, in_session);
    } else {
        found = xalloc(sizeof *found);
        *found =
            (struct kept_mirror){ session, key, mirror_new(&tree->parts.roots, caller->held_bytes),
                                  caller->workers };
    }
    TAILQ_INSERT_HEAD(&session->mirrors, found, in_session);
    found->users++;
    if (tree->base)
        mirror_learn_from_tree(found->mirror, tree->base);
    mirror_learn_from_tree(found->mirror, tree);
    return found;
}

struct demand_session *demand_session_new(struct demand *demand, const struct caller *caller,
                                          struct supplier *supplier)
{
    struct demand_session *session = xalloc(sizeof *session);
    *session = (struct demand_session){ demand, { *caller, supplier } };
    TAILQ_INIT(&session->mirrors);
    return session;
}

void demand_session_free(struct demand_session *session)
{
    list_each_safe(kept, &session->mirrors, in_session)
        retire(kept);
    free(session);
}

int demand_on_listing(struct demand_session *session, const struct frame *frame, struct error *err)
{
    return wait_on_listing(&session->asker, frame, err);
}

struct demand_client *demand_client_new(struct demand_session *session, const struct tree *tree,
                                        struct sandbox_spec *spec,
                                        const struct demand_handlers *handlers, void *context,
                                        struct error *err)
{
    struct demand *demand = session->demand;
    spec->follows_paths |= mount_fault(demand->mount) && !sandbox_paths_fault();
    if (!spec->follows_paths && mount_check(demand->mount, err) < 0)
        return NULL;
    struct kept_mirror *kept = take_mirror(session, tree);
    struct view *view = kept->idle_views.count ? kept->idle_views.items[--kept->idle_views.count]
                                               : view_new(&demand->views, kept->mirror);
    struct demand_client *client = view->client = xalloc(sizeof *client);
    *client = (struct demand_client){ .cache = demand->cache,
                                      .tree = tree,
                                      .asker = &session->asker,
                                      .kept = kept,
                                      .mirror = kept->mirror,
                                      .view = view,
                                      .handlers = *handlers,
                                      .context = context,
                                      .questions_fd = -1,
                                      .pins_fd = -1 };
    TAILQ_INIT(&client->waits);
    TAILQ_INIT(&client->guessed);
    if (spec->follows_paths && (spec->questions_fd = folder_serve(client, err)) < 0) {
        demand_client_free(client);
        return NULL;
    }
    spec->fetched = spec->follows_paths ? placing_name(view->folder) : view->name;
    client->has_folder = spec->follows_paths;
    return client;
}

void demand_client_stop(struct demand_client *client)
{
    if (!client || !client->asker)
        return;
    client->handlers = (struct demand_handlers){ 0 };
    waits_abandon(client);
    folder_stop(client);
    ahead_stop(client);
    client->asker = NULL;
}

void demand_client_free(struct demand_client *client)
{
    if (!client)
        return;
    demand_client_stop(client);
    struct kept_mirror *kept = client->kept;
    client->view->client = NULL;
    array_push(&kept->idle_views, client->view);
    client_clear(client);
    free(client);
    kept->users--;
    free_if_unused(kept);
}
