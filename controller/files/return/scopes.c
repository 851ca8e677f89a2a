#include "controller/files/return/scopes.h"

#include "base/path.h"
#include "controller/files/find/places.h"

#include <unistd.h>

static bool is_in_shallow_scope(struct scope_check *check, const char *scope,
                                const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path), *rest = path_below(path, scope);
    if (!*rest || *rest == '.' || entry->kind == RRUN__ENTRY__KIND__GONE)
        return false;
    auto_free char *top = xformat("%s/%.*s", scope, (int)strcspn(rest, "/"), rest);
    struct stat info;
    if (path_set_has(&check->new_folders, top))
        return true;
    if (lstat(top, &info) == 0)
        return S_ISREG(info.st_mode) && string_is(top, path);
    if (entry->kind == RRUN__ENTRY__KIND__FOLDER || !string_is(top, path))
        path_set_add(&check->new_folders, top);
    return true;
}

static enum ruling rule_on_place(struct scope_check *check, const Rrun__Entry *entry)
{
    const char *path = text_of(entry->path);
    if (path_set_covers(&check->tree->whole_scopes, path))
        return RULING_ALLOWED;
    const char *shallow = NULL;
    array_each(scope, &check->tree->shallow_scopes)
        if (path_below(path, *scope) && (!shallow || path_below(*scope, shallow)))
            shallow = *scope;
    if (!shallow)
        return RULING_OUTSIDE;
    return is_in_shallow_scope(check, shallow, entry) ? RULING_ALLOWED : RULING_TOO_DEEP;
}

/* A later call follows a link that its arguments name, so a runner must not be able to plant one
 * that leads to the caller's other files. */
static bool link_stays_in(const struct tree *tree, const Rrun__Entry *entry)
{
    const char *target = text_of(entry->target);
    auto_strings struct strings parts = { 0 };
    strings_split(&parts, target, "/");
    auto_free char *end = target[0] == '/' ? xstrdup("/") : path_parent(text_of(entry->path));
    bool has_descended = false;
    array_each(part, &parts) {
        bool ascends = string_is(*part, "..");
        if (ascends && has_descended)
            return false; /* what came before may be a link itself */
        has_descended |= path_is_name(*part);
        char *next = ascends ? path_parent(end) : path_join(end, *part);
        free(end);
        end = next;
    }
    array_each(scope, &tree->shallow_scopes) {
        const char *rest = path_below(end, *scope);
        if (rest && path_is_name(rest) && *rest != '.' && access(end, F_OK))
            return true;
    }
    const struct tree_item *sent = tree_find_sent(tree, end);
    return path_set_covers(&tree->whole_scopes, end) ||
           (sent && sent->entry.kind == RRUN__ENTRY__KIND__FILE) || tree_has_root_of(tree, end) ||
           place_is_system(end) || string_is(end, "/dev/null");
}

enum ruling scopes_rule(struct scope_check *check, const Rrun__Entry *entry)
{
    enum ruling ruling = rule_on_place(check, entry);
    if (ruling != RULING_ALLOWED)
        return ruling;
    /* In a result folder, a .git is the test's own, and a later test may need it. */
    if (check->in_place && fence_hides(&check->tree->workspace->fence, text_of(entry->path)))
        return RULING_HIDDEN;
    return entry->kind == RRUN__ENTRY__KIND__LINK && !link_stays_in(check->tree, entry)
               ? RULING_LEADS_OUT
               : RULING_ALLOWED;
}
