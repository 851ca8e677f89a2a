#include "agent/demand/view.h"

#include "base/clock.h"

#include <stdio.h>

enum {
    FIRST_JOBS_LOOKUPS = 2, /* one that finds the old view's name stale, and one for the new */
    TRUSTED_S = 1,
    RESTING_MS = 2 * TRUSTED_S * 1000
};

static bool is_free(const struct view_slot *slot, uint64_t now_ms)
{
    return !slot->view && slot->rests_until_ms <= now_ms;
}

/* A name is used again with a new inode, which makes the kernel drop what it held of the old view.
 * Telling it to do so would take a lock that a waiting lookup may hold. */
struct view *view_new(struct views *views, struct mirror *mirror)
{
    size_t slot = 0;
    uint64_t now_ms = clock_ms();
    while (slot < views->slots.count && !is_free(&views->slots.items[slot], now_ms))
        slot++;
    if (slot == views->slots.count)
        array_push(&views->slots, (struct view_slot){ 0 });
    struct view *view = views->slots.items[slot].view = xalloc(sizeof *view);
    views->last_serial = LARGER(views->last_serial + 1, 1);
    *view = (struct view){
        .serial = views->last_serial, .slot = slot, .views = views, .mirror = mirror
    };
    snprintf(view->name, sizeof view->name, "%zu", slot);
    HASH_ADD(hh, views->by_serial, serial, sizeof view->serial, view);
    return view;
}

double view_note_lookup(struct view *view)
{
    return ++view->lookups > FIRST_JOBS_LOOKUPS ? TRUSTED_S : 0;
}

bool view_note_change(struct view *view, const struct node *node)
{
    array_each(known, &view->changed)
        if (*known == node)
            return false;
    array_push(&view->changed, node);
    return true;
}

void view_free(struct view *view)
{
    HASH_DEL(view->views->by_serial, view);
    uint64_t rest_ms = view->lookups > FIRST_JOBS_LOOKUPS ? RESTING_MS : 0;
    view->views->slots.items[view->slot] = (struct view_slot){ NULL, clock_ms() + rest_ms };
    placing_close(view->folder);
    free(view->changed.items);
    free(view);
}
