#include "controller/files/find/drivers.h"

#include "base/files.h"
#include "base/path.h"
#include "base/pattern.h"
#include "controller/files/find/places.h"

#include <fcntl.h>

bool driver_is_sent(struct file_facts *facts, const struct mentions *mentions, const char *path)
{
    const struct fact *file = facts_resolve(facts, path);
    array_each(sent, &mentions->send) {
        const struct fact *named = facts_resolve(facts, *sent);
        if (file && named && path_below(file->path, named->path))
            return !place_is_system(file->path);
    }
    return false;
}

bool driver_is_installed_at(const char *folder)
{
    auto_strings struct strings libraries = { 0 };
    if (path_below_any(folder, (const char *[]){ "/opt", "/usr", NULL }))
        pattern_find(folder, string_is(path_name(folder), "bin") ? "../lib*/lib*.so*" : "lib*.so*",
                     &libraries);
    array_each(path, &libraries)
        if (library_is_driver(path_name(*path)))
            return true;
    return false;
}

static bool is_in_workspace(const struct tree *tree, const char *path)
{
    return path_set_covers(&tree->whole_scopes, path);
}

void driver_warn(const struct tree *tree, const char *path)
{
    if (is_in_workspace(tree, path) && !tree_find_sent(tree, path) &&
        !fence_hides(&tree->workspace->fence, path))
        workspace_say_once(tree->workspace,
                           "%s belongs to a GPU driver, so the runner's own is used\n"
                           "pass --send to test yours, or --hide to silence this",
                           path);
}

static void warn_in(struct finder *finder, const struct tree *tree, const char *cwd,
                    const char *folder)
{
    auto_free char *absolute = path_join(cwd, folder);
    const struct fact *real = facts_resolve(&finder->facts, absolute);
    if (!real || !is_in_workspace(tree, real->path) || !finder_begin_search(finder, real->path))
        return;
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, real->path, &names);
    array_each(name, &names) {
        auto_free char *path = library_is_driver(*name) ? path_join(real->path, *name) : NULL;
        if (path)
            driver_warn(tree, path);
    }
}

void drivers_warn_on_search_path(struct finder *finder, const struct tree *tree,
                                 const struct mentions *mentions)
{
    /* Every dynamic program requires libc, which is searched for in all of its folders. */
    array_each(requirement, &tree->requirements)
        for (size_t i = 0; !(*requirement)->is_command && i < (*requirement)->n_searched; i++)
            warn_in(finder, tree, mentions->cwd, text_of((*requirement)->searched[i]));
}
