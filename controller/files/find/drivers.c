#include "controller/files/find/drivers.h"

#include "base/files.h"
#include "base/path.h"
#include "controller/files/find/places.h"

#include <fcntl.h>

enum {
    SEARCHED_MAX = 256
};

bool driver_is_sent(struct workspace *workspace, const struct wishes *wishes, const char *path)
{
    const struct fact *file = facts_resolve(&workspace->facts, path);
    array_each(sent, &wishes->send) {
        const struct fact *named = facts_resolve(&workspace->facts, *sent);
        if (file && named && path_below(file->path, named->path))
            return !place_is_system(file->path);
    }
    return false;
}

static bool is_in_workspace(const struct inventory *inventory, const char *path)
{
    return path_set_covers(&inventory->whole_scopes, path);
}

void driver_warn(const struct inventory *inventory, const char *path)
{
    if (is_in_workspace(inventory, path) && !inventory_find_sent(inventory, path) &&
        !fence_hides(&inventory->workspace->fence, path))
        workspace_say_once(inventory->workspace,
                           "%s belongs to a GPU driver, so the runner's own is used\n"
                           "pass --send to test yours, or --hide to silence this",
                           path);
}

static void warn_in(const struct inventory *inventory, const char *cwd, const char *folder)
{
    struct workspace *workspace = inventory->workspace;
    auto_free char *absolute = path_join(cwd, folder);
    const struct fact *real = facts_resolve(&workspace->facts, absolute);
    if (!real || !is_in_workspace(inventory, real->path) ||
        strings_contain(&workspace->searched, real->path))
        return;
    if (workspace->searched.count < SEARCHED_MAX)
        strings_add(&workspace->searched, real->path);
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, real->path, &names);
    array_each(name, &names) {
        auto_free char *path = library_is_driver(*name) ? path_join(real->path, *name) : NULL;
        if (path)
            driver_warn(inventory, path);
    }
}

void drivers_warn_on_search_path(const struct inventory *inventory, const struct wishes *wishes)
{
    /* Every dynamic program requires libc, which is searched for in all of its folders. */
    array_each(requirement, &inventory->requirements)
        for (size_t i = 0; !(*requirement)->is_command && i < (*requirement)->n_searched; i++)
            warn_in(inventory, wishes->cwd, text_of((*requirement)->searched[i]));
}
