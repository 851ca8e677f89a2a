#include "agent/demand/view.h"

#include <stdio.h>

/* A name is used again with a new inode, which makes the kernel drop what it held of the old view.
 * Telling it to do so would take a lock that a waiting lookup may hold. */
struct view *view_new(struct views *views, struct mirror *mirror)
{
    size_t slot = 0;
    while (slot < views->slots.count && views->slots.items[slot])
        slot++;
    if (slot == views->slots.count)
        array_push(&views->slots, NULL);
    struct view *view = views->slots.items[slot] = xalloc(sizeof *view);
    views->last_serial = LARGER(views->last_serial + 1, 1);
    *view = (struct view){
        .serial = views->last_serial, .slot = slot, .views = views, .mirror = mirror
    };
    snprintf(view->name, sizeof view->name, "%zu", slot);
    HASH_ADD(hh, views->by_serial, serial, sizeof view->serial, view);
    return view;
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
    view->views->slots.items[view->slot] = NULL;
    placing_close(view->folder);
    free(view->changed.items);
    free(view);
}
