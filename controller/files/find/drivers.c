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
    if (place_is_for_installing(folder))
        pattern_find(folder, string_is(path_name(folder), "bin") ? "../lib*/lib*.so*" : "lib*.so*",
                     &libraries);
    array_each(path, &libraries)
        if (library_is_driver(path_name(*path)))
            return true;
    return false;
}

bool driver_withholds(const struct tree *tree, const char *path)
{
    const char *name = path_name(path);
    const struct tree_item *item = string_is(name, DRM_LIBRARY) ? tree_find(tree, path) : NULL;
    return library_is_driver(name) || (item && item->entry.n_groups);
}

static bool is_in_workspace(const struct tree *tree, const char *path)
{
    return path_set_covers(&tree->whole_scopes, path);
}

/* Gives whether it has warned. A toolkit's stubs/ holds no driver, only names for the linker. */
static bool warn(const struct tree *tree, const char *path)
{
    auto_free char *folder = path_parent(path), *above = path_parent(folder);
    if (tree->workspace->settings.has_chosen_driver || string_is(path_name(folder), "stubs") ||
        tree_find_sent(tree, path) || fence_hides(&tree->workspace->fence, path))
        return false;
    if (name_is_always_runners(path_name(path)))
        workspace_say_once(tree->workspace,
                           "%s belongs to a GPU driver, so the runner's own is used\n"
                           "pass --send to test yours, or --hide to silence this",
                           path);
    else
        workspace_say_once(tree->workspace,
                           "%s belongs to a GPU driver, so the runner's own is used\n"
                           "pass --driver %s to test yours, --send for just this file, or --driver "
                           "runner to silence this",
                           path, string_after(path_name(folder), "lib") ? above : folder);
    return true;
}

void driver_warn(const struct tree *tree, const char *path)
{
    if (is_in_workspace(tree, path))
        (void)warn(tree, path);
}

/* Whether a library outside the workspace deserves a warning. A conda environment has a few parts
 * of drivers for its video libraries, so a part counts only if LD_LIBRARY_PATH has it. */
static bool is_news(const char *name, bool is_chosen)
{
    const struct driver_family *family = library_family(name);
    return library_goes_with_driver(name) &&
           (is_chosen || library_entry(name) ||
            (family->compiler && string_after(name, family->compiler)));
}

/* What is installed is compared with the runner's instead; see unused_driver.h. */
static void warn_in(struct finder *finder, const struct tree *tree, const char *cwd,
                    const char *folder, bool is_chosen)
{
    auto_free char *absolute = path_join(cwd, folder);
    const struct fact *real = facts_resolve(&finder->facts, absolute);
    bool is_own = real && is_in_workspace(tree, real->path);
    if (!real || real->layer || (!is_own && place_is_for_installing(real->path)) ||
        !finder_begin_search(finder, real->path))
        return;
    auto_strings struct strings names = { 0 };
    (void)folder_list(AT_FDCWD, real->path, &names);
    array_each(name, &names) {
        if (!(is_own ? library_is_driver(*name) : is_news(*name, is_chosen)))
            continue;
        auto_free char *path = path_join(real->path, *name);
        if (warn(tree, path))
            return;
    }
}

void drivers_warn_on_search_path(struct finder *finder, const struct tree *tree,
                                 const struct mentions *mentions)
{
    auto_strings struct strings folders = { 0 };
    strings_split(&folders, mentions->library_path, ":;");
    array_each(folder, &folders)
        warn_in(finder, tree, mentions->cwd, *folder, true);
    /* Every dynamic program requires libc, which is searched for in all of its folders. */
    array_each(requirement, &tree->requirements)
        for (size_t i = 0; !(*requirement)->is_command && i < (*requirement)->n_searched; i++)
            warn_in(finder, tree, mentions->cwd, text_of((*requirement)->searched[i]), false);
}
