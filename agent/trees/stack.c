#include "agent/trees/stack.h"

#include "base/path.h"

/* Only the tree's own grafts are mounted. */
static bool grafts_agree(const struct selection *own, const struct selection *base)
{
    array_each(path, &base->grafts)
        if (!path_below_any(*path, strings_list(&own->grafts)))
            return false;
    array_each(path, &base->passed_over)
        if (path_below_any(*path, strings_list(&own->grafts)))
            return false;
    return true;
}

static struct object_name object_name_of(const Rrun__Entry *entry)
{
    struct object object = entry_object(entry);
    return object_name(&object);
}

/* A file may have changed since the base was made. And two files that are links to one object
 * must not meet, as they would be one inode. */
static bool entry_agrees(struct tree *base, const Rrun__Entry *entry)
{
    const Rrun__Entry *below = tree_lookup(base, text_of(entry->path));
    if (!below)
        return entry->kind != RRUN__ENTRY__KIND__FILE || !tree_has_object(base, entry);
    return below->kind == entry->kind &&
           string_is(text_of(below->target), text_of(entry->target)) &&
           (entry->kind != RRUN__ENTRY__KIND__FILE ||
            string_is(object_name_of(below).text, object_name_of(entry).text));
}

bool stack_on_base(struct tree *tree, struct tree *base)
{
    struct selection *selection = &tree->selection;
    if (!grafts_agree(selection, &base->selection))
        return false;
    array_each(entry, &tree->parts.entries)
        if (!entry_agrees(base, *entry))
            return false;
    size_t kept = 0;
    for (size_t i = 0; i < selection->entries.count; i++) {
        const Rrun__Entry *entry = tree->parts.entries.items[selection->entries.items[i]];
        if (entry->kind != RRUN__ENTRY__KIND__FILE || !tree_lookup(base, text_of(entry->path)) ||
            strings_contain(&selection->grafts, text_of(entry->path)))
            selection->entries.items[kept++] = selection->entries.items[i];
    }
    selection->entries.count = kept;
    tree->base = base;
    return true;
}

void stack_flatten(struct tree *tree, const struct tree *base)
{
    struct path_set folders = { 0 }, others = { 0 };
    array_each(entry, &tree->parts.entries)
        path_set_add((*entry)->kind == RRUN__ENTRY__KIND__FOLDER ? &folders : &others,
                     text_of((*entry)->path));
    for (uint32_t i = 0; i < base->parts.entries.count; i++) {
        const char *path = text_of(base->parts.entries.items[i]->path);
        if (path_set_has(&folders, path) || path_set_covers(&others, path))
            continue;
        array_push(&tree->parts.entries, base->parts.entries.items[i]);
        array_push(&tree->borrowed, i);
    }
    path_set_clear(&folders);
    path_set_clear(&others);
}
